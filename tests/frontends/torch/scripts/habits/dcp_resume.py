"""FSDP2 with torch.distributed.checkpoint: train, save, load into a new model, train on."""

import argparse
import os
import shutil
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("--save", default="sync", choices=["sync", "async", "process"])
p.add_argument("--bug", action="store_true", help="save on rank 0 only")


def build():
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2)).cuda()
    for module in (model[0], model[2], model):
        fully_shard(module)
    return model, torch.optim.AdamW(model.parameters(), lr=1e-2)


def train(model, optimizer, data):
    for x, y in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
        nn.functional.mse_loss(model(x.cuda()), y.cuda()).backward()
        optimizer.step()
        optimizer.zero_grad()


def state_of(model, optimizer):
    return dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))


if __name__ == "__main__":
    a = p.parse_args()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl")
    folder = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folder)
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(16, 8), torch.randn(16, 2))
    model, optimizer = build()
    train(model, optimizer, data)
    state = state_of(model, optimizer)
    if a.save != "sync":
        kind = dcp.state_dict_saver.AsyncCheckpointerType("thread" if a.save == "async" else a.save)
        saving = dcp.async_save(
            state,
            checkpoint_id=folder[0],
            async_checkpointer_type=kind,
            process_group=dist.new_group(backend="gloo"),
        )
        train(model, optimizer, data)
        saving.result()
    elif dist.get_rank() == 0 or not a.bug:
        dcp.save(state, checkpoint_id=folder[0])
    dist.barrier()

    model, optimizer = build()
    state = state_of(model, optimizer)
    dcp.load(state, checkpoint_id=folder[0])
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
    )
    train(model, optimizer, data)
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(folder[0])
    dist.destroy_process_group()
