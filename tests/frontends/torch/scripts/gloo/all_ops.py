"""Every common Gloo operation once, used correctly.

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 all_ops.py
"""

from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=10)


def run():
    rank, world = dist.get_rank(), dist.get_world_size()
    x = torch.ones(8)
    dist.all_reduce(x, op=dist.ReduceOp.MAX)
    dist.broadcast(x, src=2)
    dist.reduce(x.clone(), dst=1)
    dist.all_gather([torch.empty(8) for _ in range(world)], x)
    dist.all_gather_into_tensor(torch.empty(8 * world), x)
    dist.reduce_scatter_tensor(torch.empty(2), x)
    dist.reduce_scatter(torch.empty(2), list(x.clone().chunk(world)))
    dist.gather(x, [torch.empty(8) for _ in range(world)] if rank == 0 else None, dst=0)
    dist.scatter(x, [torch.ones(8) for _ in range(world)] if rank == 0 else None, src=0)
    dist.all_to_all_single(
        torch.empty(world * (rank + 1)), torch.ones(10), [rank + 1] * world, [1, 2, 3, 4]
    )
    dist.all_reduce_coalesced([torch.ones(3), torch.ones(5)])
    ops = [
        dist.P2POp(dist.isend, x, (rank + 1) % world),
        dist.P2POp(dist.irecv, torch.empty(8), (rank - 1) % world),
    ]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    dist.barrier()
    print(f"rank {rank}: done")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run()
    dist.destroy_process_group()
