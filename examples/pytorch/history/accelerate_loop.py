"""An accelerate loop over DeepSpeed, whose epochs end in the middle of an accumulation."""

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

ACCUMULATE, BATCHES, ROWS = 2, 3, 4

plugin = DeepSpeedPlugin(zero_stage=2, gradient_accumulation_steps=ACCUMULATE)
plugin.deepspeed_config["zero_optimization"]["reduce_bucket_size"] = 2000
accelerator = Accelerator(gradient_accumulation_steps=ACCUMULATE, deepspeed_plugin=plugin)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
count = BATCHES * ROWS * accelerator.num_processes
loader = DataLoader(TensorDataset(torch.randn(count, 8), torch.randn(count, 4)), batch_size=ROWS)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for _ in range(2):
    for x, y in loader:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.mse_loss(model(x), y))
            optimizer.step()
            optimizer.zero_grad()
