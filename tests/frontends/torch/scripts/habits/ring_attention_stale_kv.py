"""Context-parallel attention. --bug's backward pass reuses the local keys and values."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)


def gather(t):
    parts = [torch.empty_like(t) for _ in range(world)]
    dist.all_gather(parts, t.contiguous())
    return parts


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        scores = q @ torch.cat(gather(k), 1).mT
        out = scores.softmax(-1) @ torch.cat(gather(v), 1)
        ctx.save_for_backward(q, k, v, out, scores.logsumexp(-1, keepdim=True))
        return out

    @staticmethod
    def backward(ctx, grad):
        q, own_k, own_v, out, lse = ctx.saved_tensors
        dq, dkv = torch.zeros_like(q), []
        for k, v in zip(gather(own_k), gather(own_v), strict=True):
            if BUG:
                k, v = own_k, own_v
            p = (q @ k.mT - lse).exp()
            ds = p * (grad @ v.mT - (grad * out).sum(-1, keepdim=True))
            dq += ds @ k
            dkv.append(torch.stack([ds.mT @ q, p.mT @ grad]))
        dkv = torch.stack(dkv)
        dist.all_reduce(dkv)
        return dq, dkv[rank, 0], dkv[rank, 1]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(8, 24, bias=False), nn.Linear(8, 4)

    def forward(self, x):
        return self.out(Attention.apply(*self.qkv(x).chunk(3, -1)))


model = DistributedDataParallel(Net())
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for x, y in zip(torch.randn(3, 2, 8, 8), torch.randn(3, 2, 8, 4), strict=True):
    functional.mse_loss(model(x.chunk(world, 1)[rank]), y.chunk(world, 1)[rank]).backward()
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
