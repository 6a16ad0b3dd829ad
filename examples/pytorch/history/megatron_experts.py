"""A tiny Megatron-Core GPT with experts, under tensor and sequence parallelism."""

import argparse
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules
from megatron.core.transformer.transformer_config import TransformerConfig
from torch import Tensor, nn

VOCABULARY, LENGTH, ROWS, EXPERTS = 64, 16, 2, 4


class Norm(nn.LayerNorm):
    """Megatron's own needs Apex or Transformer Engine for sequence parallelism."""

    def __init__(self, config: TransformerConfig, hidden_size: int, eps: float = 1e-5) -> None:
        super().__init__(hidden_size, eps)
        for parameter in self.parameters():
            vars(parameter)["sequence_parallel"] = config.sequence_parallel


def summed(losses: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    tokens = torch.tensor(losses.numel(), dtype=torch.int, device="cuda")
    return losses.sum(), tokens, {"loss": losses.mean().detach()}


def forward_step(batches: Iterator[Tensor], model: nn.Module) -> tuple[Tensor, Callable[..., Any]]:
    rows = next(batches).cuda()
    positions = torch.arange(LENGTH, device="cuda").expand(ROWS, LENGTH)
    mask = torch.ones(1, 1, LENGTH, LENGTH, device="cuda").triu(1).bool()
    return model(rows[:, :-1], positions, mask, labels=rows[:, 1:].contiguous()), summed


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tp", type=int, default=2)
parser.add_argument("--expert-tp", type=int, default=2)
parser.add_argument("--aux-loss", type=float, default=0.0, help="the balancing loss's weight")
parser.add_argument("--per-token-loss", action="store_true")
args = parser.parse_args()

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
tp, expert_tp = (min(size, dist.get_world_size()) for size in (args.tp, args.expert_tp))
parallel_state.initialize_model_parallel(tp, expert_tensor_parallel_size=expert_tp)
torch.manual_seed(0)
model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=1,
    hidden_size=32,
    num_attention_heads=4,
    hidden_dropout=0.0,
    attention_dropout=0.0,
    add_bias_linear=False,
    tensor_model_parallel_size=tp,
    expert_tensor_parallel_size=expert_tp,
    sequence_parallel=tp > 1,
    num_moe_experts=EXPERTS,
    moe_token_dispatcher_type="alltoall",
    moe_aux_loss_coeff=args.aux_loss,
    calculate_per_token_loss=args.per_token_loss,
    finalize_model_grads_func=finalize_model_grads,
)
layer = get_gpt_layer_local_spec(num_experts=EXPERTS)
layer.submodules.input_layernorm = layer.submodules.pre_mlp_layernorm = Norm
block = TransformerBlockSubmodules([layer], layer_norm=Norm)
gpt = GPTModel(config, block, vocab_size=VOCABULARY, max_sequence_length=LENGTH).cuda()
model = DistributedDataParallel(config, DistributedDataParallelConfig(), gpt)
optimizer = get_megatron_optimizer(OptimizerConfig(optimizer="adam", lr=1e-3), [model])

data = torch.Generator().manual_seed(100 + parallel_state.get_data_parallel_rank())
for _ in range(2):
    model.zero_grad_buffer()
    optimizer.zero_grad()
    get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=iter(torch.randint(VOCABULARY, (2, ROWS, LENGTH + 1), generator=data)),
        model=model,
        num_microbatches=2,
        seq_length=LENGTH,
        micro_batch_size=ROWS,
        forward_only=False,
    )
    optimizer.step()
dist.destroy_process_group()
