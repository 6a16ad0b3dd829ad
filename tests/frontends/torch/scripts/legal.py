"""Correct programs that a careless checker would call wrong. Each checks its values. 4 ranks."""

import concurrent.futures
import os
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
SUM = float(sum(range(WORLD)))


def mine(size=2, dtype=torch.float32):
    return torch.full((size,), RANK, dtype=dtype)


def reductions():
    for dtype in (torch.bfloat16, torch.float64, torch.int8, torch.int64, torch.complex64):
        dist.all_reduce(x := mine(dtype=dtype))
        assert x.tolist() == [SUM, SUM]
    for op, value in ((dist.ReduceOp.AVG, 1.5), (dist.ReduceOp.MAX, 3), (dist.ReduceOp.PRODUCT, 0)):
        dist.all_reduce(x := mine(), op)
        assert x[0] == value
    dist.all_reduce(flag := torch.tensor([RANK == 1, False]))
    assert flag.tolist() == [True, False]
    dist.reduce(x := mine(), dst=2)
    assert x[0] == (SUM if RANK == 2 else RANK)
    dist.reduce_scatter(x := torch.empty(RANK + 1), [mine(size + 1) for size in range(WORLD)])
    assert x.eq(SUM).all()
    assert functional.all_reduce(mine(), "sum", dist.group.WORLD).add(0)[0] == SUM
    if RANK == 0:
        dist.all_reduce(torch.empty(0))  # takes no position


def pieces():
    dist.all_gather(uneven := [torch.empty(size + 1) for size in range(WORLD)], mine(RANK + 1))
    assert torch.cat(uneven).tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]
    gathered = [torch.empty(2) for _ in range(WORLD)] if RANK == 1 else None
    dist.gather(mine(), gathered, dst=1)
    dist.scatter(x := torch.empty(2), gathered and gathered[::-1], src=1)
    assert x[0] == WORLD - 1 - RANK
    out = torch.empty(WORLD * (RANK + 1))
    dist.all_to_all_single(out, mine(10), [RANK + 1] * WORLD, [1, 2, 3, 4])
    assert out.tolist() == [sender for sender in range(WORLD) for _ in range(RANK + 1)]
    dist.all_gather_object(objects := [None] * WORLD, {"rank": RANK})
    assert objects == [{"rank": rank} for rank in range(WORLD)]
    dist.all_reduce(large := mine(1 << 20))  # more than a socket holds
    assert large.eq(SUM).all()


def groups():
    twins = [dist.new_group([0, 2], group_desc="twin") for _ in range(2)]
    local = dist.new_group([RANK % 2, RANK % 2 + 2], use_local_synchronization=True)
    for group in [local] if RANK % 2 else twins:
        dist.broadcast(x := mine(), src=2 + RANK % 2, group=group)
        assert x[0] == 2 + RANK % 2
    try:
        dist.broadcast(mine(), src=1 - RANK % 2, group=local if RANK % 2 else twins[0])
    except ValueError:
        return
    raise AssertionError("a root outside the group was accepted")


def ring():
    incoming = torch.empty(2)
    send = dist.P2POp(dist.isend, mine(), (RANK + 1) % WORLD)
    receive = dist.P2POp(dist.irecv, incoming, (RANK - 1) % WORLD)
    for work in dist.batch_isend_irecv([send, receive]):
        work.wait()
    assert incoming[0] == (RANK - 1) % WORLD


def overlap_without_races():
    flat = mine(8)
    first = dist.all_reduce(flat[:4], async_op=True)
    flat[4:].add_(1)
    torch.zeros_like(flat.view(2, 4).t())
    dist.all_reduce(flat[2:6], async_op=True).wait()  # runs behind the first, and sees its result
    assert flat.tolist() == [6, 6, 24, 24, 10, 10, RANK + 1, RANK + 1]
    first.wait()

    grid = torch.ones(4, 4)
    work = dist.all_reduce(grid[1, 1:], async_op=True)
    grid[:, 0].mul_(2)
    work.wait()

    work = dist.all_gather([torch.empty(2) for _ in range(WORLD)], x := mine(), async_op=True)
    assert x.sum() == 2 * RANK  # both only read it
    while not work.is_completed():
        time.sleep(0.001)
    x.zero_()


def futures():
    pair = dist.new_group([0, 1])
    future = dist.all_reduce(mine(), async_op=True).get_future().then(lambda f: f.value()[0] * 2)
    if RANK < 2:
        dist.send(mine(), 1, group=pair) if RANK == 0 else dist.recv(mine(), 0, group=pair)
    assert torch.futures.wait_all([future])[0][0] == 2 * SUM


def late_threads():
    def send_later():
        time.sleep(0.3)
        dist.send(mine(), 1)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        if RANK == 0:
            pool.submit(send_later)
        if RANK == 1:
            dist.recv(mine(), 0)
        dist.barrier()
    if RANK == 0:
        threading.Thread(target=send_later, daemon=True).start()
    if RANK == 1:
        dist.recv(mine(), 0)
    dist.barrier()


def stores():
    store = dist.distributed_c10d._get_default_store()
    if RANK == 0:
        try:
            store.wait(["never"], timedelta(minutes=4))
        except dist.DistStoreError:
            store.set("gave up", "yes")
    assert store.get("gave up") == b"yes"
    own = dist.TCPStore("127.0.0.1", 29555, WORLD, RANK == 0)
    own.add("count", 1)
    dist.barrier()
    assert own.add("count", 0) == WORLD
    assert not own.check(["gave up"])


def launch():
    assert [os.environ[name] for name in ("RANK", "LOCAL_RANK")] == [str(RANK)] * 2
    assert os.environ["WORLD_SIZE"] == "4"
    assert dist.get_backend() == "gloo"
    dist.all_gather_object(draws := [None] * WORLD, torch.rand(2).tolist())
    assert len(set(map(tuple, draws))) == WORLD, "the ranks share their random state"
    print("arguments", sys.argv[1:], end="")


for check in (
    reductions,
    pieces,
    groups,
    ring,
    overlap_without_races,
    futures,
    late_threads,
    stores,
    launch,
):
    check()
dist.destroy_process_group()
