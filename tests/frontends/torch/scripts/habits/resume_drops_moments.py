"""FSDP2 saves and resumes. --bug loads into an empty optimizer state, and loses the moments."""

import shutil
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, batch_size=8 // world, sampler=DistributedSampler(data, shuffle=False))
mesh = init_device_mesh("cpu", (world,))
folder = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(folder)
model = fully_shard(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)), mesh=mesh)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)


def optimizer_state():
    return opt.state_dict() if BUG else get_optimizer_state_dict(model, opt)


for step, (x, y) in enumerate(loader):
    if step == 3 and "--no-resume" not in sys.argv:
        dcp.save({"opt": optimizer_state()}, checkpoint_id=folder[0])
        opt = torch.optim.AdamW(model.parameters(), lr=0.01)  # as after a restart
        state = {"opt": optimizer_state()}
        dcp.load(state, checkpoint_id=folder[0])
        if BUG:
            opt.load_state_dict(state["opt"])
        else:
            set_optimizer_state_dict(model, opt, state["opt"])
    functional.mse_loss(model(x), y).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
if rank == 0:
    shutil.rmtree(folder[0])
dist.destroy_process_group()
