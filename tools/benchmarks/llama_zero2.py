"""llama_zero2.py STEPS: a Llama of 20 million weights, under DeepSpeed's ZeRO-2 in bf16."""

import sys

import deepspeed
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY, ROWS, LENGTH = 12288, 2, 128

deepspeed.init_distributed()
torch.manual_seed(0)
sizes = {"hidden_size": 384, "intermediate_size": 1024, "num_attention_heads": 6}
model = LlamaForCausalLM(
    LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=6, use_cache=False, **sizes)
)
config = {
    "train_micro_batch_size_per_gpu": ROWS,
    "zero_optimization": {"stage": 2},
    "bf16": {"enabled": True},
    "gradient_clipping": 1.0,
}
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
rows = int(sys.argv[1]) * ROWS * torch.distributed.get_world_size()
data = TensorDataset(torch.randint(VOCABULARY, (rows, LENGTH)))
for (tokens,) in DataLoader(data, ROWS, sampler=DistributedSampler(data)):
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    engine.step()
