"""DeepSpeed's ZeRO stages, each checked against plain PyTorch.

DS_ACCELERATOR=cpu shardcheck torch --nproc 4 --preload deepspeed \
    examples/pytorch/deepspeed_zero.py 1 2 3
"""

import copy
import sys

import deepspeed
import torch
import torch.distributed as dist
from torch import nn

ROWS_PER_RANK = 2


def train(stage: int) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 3))
    plain = copy.deepcopy(model)
    plain_optimizer = torch.optim.AdamW(plain.parameters(), lr=1e-2)
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=1e-2),
        config={
            "train_micro_batch_size_per_gpu": ROWS_PER_RANK,
            "gradient_clipping": 0.1,
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": 1000,
                "allgather_bucket_size": 1000,
                "stage3_param_persistence_threshold": 0,
            },
        },
    )
    for _ in range(3):
        x = torch.randn(dist.get_world_size(), ROWS_PER_RANK, 6)
        output = engine(x[dist.get_rank()])
        torch.testing.assert_close(output, plain(x)[dist.get_rank()])
        engine.backward(output.square().mean())
        engine.step()

        plain(x).square().mean().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
        plain_optimizer.step()
        plain_optimizer.zero_grad()


deepspeed.init_distributed()
for argument in sys.argv[1:]:
    train(int(argument))
