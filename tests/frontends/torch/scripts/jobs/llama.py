"""A tiny Llama of transformers, with rows of unequal length."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY, LENGTH = 67, 12


def make_model(tied):
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 24, "intermediate_size": 37}
    config = LlamaConfig(
        num_hidden_layers=2,
        num_attention_heads=2,
        use_cache=False,
        tie_word_embeddings=tied,
        **sizes,
    )
    return LlamaForCausalLM(config)


def make_rows(count, ragged):
    generator = torch.Generator().manual_seed(1)
    rows = []
    for tokens in torch.randint(VOCABULARY, (count, LENGTH), generator=generator):
        length = int(torch.randint(3, LENGTH, (), generator=generator)) if ragged else LENGTH
        mask = torch.arange(LENGTH) < length
        labels = tokens.masked_fill(~mask, -100)
        rows.append({"input_ids": tokens, "attention_mask": mask.long(), "labels": labels})
    return rows
