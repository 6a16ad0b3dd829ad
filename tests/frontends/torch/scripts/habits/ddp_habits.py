"""Plain DDP with everyday habits: mp.spawn and loader workers."""

import argparse
import os
import socket
import threading

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("--spawn", action="store_true", help="start two ranks with mp.spawn")
p.add_argument("--workers", type=int, default=0)
p.add_argument("--heartbeat", action="store_true", help="a logger's background thread")
p.add_argument("--context", choices=["fork", "spawn", "forkserver"])
p.add_argument("--bug", nargs="?", const="early", choices=["early", "recv"])


def main(rank, world, a):
    gpu = torch.cuda.is_available()
    dist.init_process_group("nccl" if gpu else "gloo", rank=rank, world_size=world)
    device = torch.device("cuda", rank) if gpu else torch.device("cpu")
    if a.heartbeat:
        threading.Thread(target=threading.Event().wait, args=[3600], daemon=True).start()
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 2).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = TensorDataset(torch.randn(24, 8), torch.randn(24, 2))
    sampler = DistributedSampler(data)
    loader = DataLoader(
        data,
        batch_size=4,
        sampler=sampler,
        num_workers=a.workers,
        pin_memory=gpu,
        persistent_workers=a.workers > 0,
        multiprocessing_context=a.context,
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for index, (x, y) in enumerate(loader):
            if a.bug == "early" and (rank, epoch, index) == (1, 1, len(loader) - 1):
                break
            x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()
    if a.bug == "recv":  # everyone receives first, so nobody sends
        dist.recv(torch.zeros(1, device=device), (rank + 1) % world)
    dist.barrier()
    print("rank", rank, "of", world, "finished on", device)
    dist.destroy_process_group()


if __name__ == "__main__":
    args = p.parse_args()
    if args.spawn:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
        mp.spawn(main, args=(2, args), nprocs=2)
    else:
        main(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), args)
