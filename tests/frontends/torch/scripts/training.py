"""training.py WAY[,WAY...] [BUG]: trains on 4 ranks, written for CUDA, in each way in turn."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = sys.argv[2] if len(sys.argv) > 2 else None
LOCAL_RANK = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(LOCAL_RANK)
dist.init_process_group("nccl", device_id=torch.device("cuda", LOCAL_RANK))
RANK, WORLD = dist.get_rank(), dist.get_world_size()


def make_model(seed=0):
    """No size divides by 4, so shards are uneven."""
    torch.manual_seed(seed)
    layers = nn.Linear(6, 10), nn.Tanh(), nn.Dropout(0.5), nn.Linear(10, 3), nn.LayerNorm(3)
    return nn.Sequential(*layers).cuda()


def train(model, optimizer=None, dp_rank=RANK, dp_size=WORLD, after_backward=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-2 * dp_size)
    generator = torch.Generator("cuda").manual_seed(1)
    data = [torch.randn(8 * dp_size, width, generator=generator) for width in (6, 3)]
    sampler = DistributedSampler(data[0], dp_size, dp_rank)
    for x, y in DataLoader(TensorDataset(*data), batch_size=4, sampler=sampler):
        if BUG == "unseen_data":
            x = x + RANK
        nn.functional.mse_loss(model(x.to(LOCAL_RANK)), y.cuda()).backward()
        (after_backward or clip)(model)
        optimizer.step()
        optimizer.zero_grad()
    return optimizer


def clip(model):
    if BUG == "clip_per_shard":
        shards = [parameter.grad.to_local() for parameter in model.parameters()]
        norm = torch.cat([shard.flatten() for shard in shards]).norm()
        for shard in shards:
            shard.mul_((0.1 / norm).clamp(max=1))
    else:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)


def ddp():
    train(DistributedDataParallel(make_model(seed=RANK), device_ids=[LOCAL_RANK]))


def ddp_with_hook():
    gloo = dist.new_group(backend="gloo")
    model = DistributedDataParallel(
        make_model(), process_group=gloo, static_graph=True, gradient_as_bucket_view=True
    )
    model.register_comm_hook(gloo, allreduce_hook)
    train(model)


def zero():
    model = DistributedDataParallel(make_model())
    train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=1e-2))


def by_hand():
    def average(model):
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= 1 if BUG == "sum" else WORLD
        clip(model)

    train(make_model(seed=RANK if BUG == "no_broadcast" else 0), after_backward=average)


def fsdp():
    model = make_model()
    mesh = init_device_mesh("cuda", (WORLD,))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    train(model)
    return model


def fsdp_tp():
    mesh = init_device_mesh("cuda", (WORLD // 2, 2), mesh_dim_names=("dp", "tp"))
    model = make_model()[:4]
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "3": RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"])
    train(model, dp_rank=mesh["dp"].get_local_rank(), dp_size=mesh["dp"].size())


def pipeline():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(WORLD)))
    x, y = torch.randn(2, 16, 4, device="cuda")
    expected = torch.autograd.grad(nn.functional.mse_loss(layers(x), y), layers[RANK].weight)[0]
    stage = PipelineStage(layers[RANK], RANK, WORLD, torch.device("cuda", LOCAL_RANK))
    schedule = Schedule1F1B(stage, n_microbatches=8, loss_fn=nn.functional.mse_loss)
    schedule.step(*([x] if RANK == 0 else []), target=y if RANK == WORLD - 1 else None)
    torch.testing.assert_close(layers[RANK].weight.grad, expected)


def checkpoints():
    state = fsdp().state_dict()
    checkpoint.save(state, checkpoint_id="saved")
    checkpoint.async_save(state, checkpoint_id="saved-async").result()
    for folder in ("saved", "saved-async"):
        loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
        checkpoint.load(loaded, checkpoint_id=folder)
        assert all(loaded[name].full_tensor().equal(state[name].full_tensor()) for name in state)


def cuda_idioms():
    assert torch.cuda.is_available()
    assert (torch.cuda.current_device(), torch.cuda.device_count()) == (RANK, WORLD)
    with torch.cuda.stream(stream := torch.cuda.Stream()), torch.cuda.device(RANK):
        x = torch.ones(2, 6, device=RANK).pin_memory()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.synchronize()
    with torch.device("cuda"), torch.random.fork_rng():
        model = nn.Linear(6, 2)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert model(x).dtype == torch.bfloat16
    assert torch.amp.GradScaler().is_enabled()
    assert not x.is_cuda
    torch.save([x, torch.device(RANK)], f"x{RANK}.pt")
    loaded, device = torch.load(f"x{RANK}.pt", map_location=f"cuda:{RANK}")
    assert isinstance(device, torch.device)
    assert loaded.to(device).equal(x)
    assert torch.compile(lambda t: t + 1)(x).sum() == 24


for way in sys.argv[1].split(","):
    globals()[way]()
dist.destroy_process_group()
