"""Three ZeRO-2 steps of a small MLP, with DeepSpeed on the CPU."""

import os

import deepspeed
import torch
from torch import nn

deepspeed.comm.torch.build_shm_op = lambda: None  # or torchrun would time a compiler
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
deepspeed.init_distributed("gloo")
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters()),
    config={"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 2}},
)
torch.manual_seed(int(os.environ["RANK"]))
for _ in range(3):
    engine.backward(engine(torch.randn(4, 16)).square().mean())
    engine.step()
