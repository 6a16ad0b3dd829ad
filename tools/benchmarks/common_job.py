"""scenarios/scale/common-job.json in plain PyTorch: ZeRO-2, then a comparison with one process.

Under torchrun it uses Gloo. With --threads N it uses PyTorch's in-process threaded backend, and
prints the seconds that it took after its imports.
"""

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

JOB = json.loads((Path(__file__).parents[2] / "scenarios/scale/common-job.json").read_text())
MODEL, OPTIMIZER, TRAIN = JOB["model"], JOB["optimizer"], JOB["train"]
HIDDEN, HEADS, FFN, VOCAB, SEQ = (MODEL[key] for key in ("hidden", "heads", "ffn", "vocab", "seq"))
NORM = [(HIDDEN,), (HIDDEN,)]
LAYER = [*NORM, (3 * HIDDEN, HIDDEN), (3 * HIDDEN,), (HIDDEN, HIDDEN), (HIDDEN,)]
LAYER += [*NORM, (FFN, HIDDEN), (FFN,), (HIDDEN, FFN), (HIDDEN,)]
SHAPES = [(VOCAB, HIDDEN), (SEQ, HIDDEN), *LAYER * MODEL["layers"], *NORM, (VOCAB, HIDDEN)]
SIZES = [torch.Size(shape).numel() for shape in SHAPES]


def initial_weights(world: int) -> Tensor:
    """One flat buffer, padded so that it cuts into equal shards."""
    size = -(-sum(SIZES) // world) * world
    return 0.1 * torch.randn(size, generator=torch.Generator().manual_seed(0))


def gradient(flat: Tensor, step: int, microbatch: int) -> Tensor:
    flat = flat.detach().requires_grad_()
    pieces = flat[: sum(SIZES)].split(SIZES)
    weights = (piece.view(shape) for piece, shape in zip(pieces, SHAPES, strict=True))
    seeded = torch.Generator().manual_seed(step << 24 | microbatch)
    text = torch.randint(VOCAB, (TRAIN["microbatch_size"], SEQ + 1), generator=seeded)

    def normalized(x: Tensor) -> Tensor:
        return functional.layer_norm(x, (HIDDEN,), next(weights), next(weights))

    def affine(x: Tensor) -> Tensor:
        return functional.linear(x, next(weights), next(weights))

    x = functional.embedding(text[:, :-1], next(weights)) + next(weights)
    for _ in range(MODEL["layers"]):
        q, k, v = affine(normalized(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + affine(mixed.transpose(1, 2).flatten(2))
        x = x + affine(functional.gelu(affine(normalized(x))))
    logits = functional.linear(normalized(x), next(weights))
    functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten()).backward()
    assert flat.grad is not None
    return flat.grad


def adamw(weights: Tensor) -> torch.optim.AdamW:
    return torch.optim.AdamW([weights], OPTIMIZER["lr"], weight_decay=OPTIMIZER["weight_decay"])


def train_sharded(rank: int, world: int) -> tuple[Tensor, list[Tensor]]:
    flat = initial_weights(world)
    shard = flat.chunk(world)[rank].clone()
    optimizer = adamw(shard)
    per_rank = TRAIN["microbatches"]
    norms = []
    for step in range(TRAIN["steps"]):
        shard.grad = torch.zeros_like(shard)
        for microbatch in range(rank * per_rank, (rank + 1) * per_rank):
            reduced = torch.empty_like(shard)
            dist.reduce_scatter_tensor(reduced, gradient(flat, step, microbatch))
            shard.grad += reduced / (world * per_rank)
        squares = shard.grad.square().sum()
        dist.all_reduce(squares)
        norms.append(squares.sqrt())
        shard.grad *= (OPTIMIZER["clip_norm"] / (norms[-1] + 1e-6)).clamp(max=1)
        optimizer.step()
        dist.all_gather_into_tensor(flat, shard)
    return flat, norms


def train_alone(world: int) -> tuple[Tensor, list[Tensor]]:
    flat = initial_weights(world)
    optimizer = adamw(flat)
    count = world * TRAIN["microbatches"]
    norms = []
    for step in range(TRAIN["steps"]):
        flat.grad = sum(gradient(flat, step, index) for index in range(count)) / count
        norms.append(torch.nn.utils.clip_grad_norm_(flat, OPTIMIZER["clip_norm"]))
        optimizer.step()
    return flat, norms


def check_rank(rank: int, world: int) -> None:
    sharded = train_sharded(rank, world)
    if rank == 0:
        torch.testing.assert_close(sharded, train_alone(world), rtol=1e-4, atol=1e-4)


def run_on_threads(world: int) -> None:
    import torch._dynamo  # or the first optimizer would import it on the clock
    from torch.testing._internal.distributed import multi_threaded_pg

    start = time.perf_counter()
    torch._C._distributed_c10d._set_thread_isolation_mode(True)  # type: ignore[attr-defined]
    multi_threaded_pg._install_threaded_pg()
    store = dist.HashStore()
    all_started = threading.Barrier(world)

    def rank_main(rank: int) -> None:
        all_started.wait()
        dist.init_process_group("threaded", rank=rank, world_size=world, store=store)
        check_rank(rank, world)

    with ThreadPoolExecutor(world) as pool:
        list(pool.map(rank_main, range(world)))
    print(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, metavar="N")
    if world := parser.parse_args().threads:
        run_on_threads(world)
        return
    dist.init_process_group("gloo")
    check_rank(dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
