"""rules.py lazy|eager|mixed NAME...: programs whose fate is up to PyTorch's backends."""

import os
import sys
import threading

import torch
import torch.distributed as dist
from torch.testing import assert_close

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % WORLD, (RANK - 1) % WORLD
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(DEVICE)
backend = "cpu:gloo,cuda:nccl" if sys.argv[1] == "mixed" else "nccl"
dist.init_process_group(backend, device_id=DEVICE if sys.argv[1] == "eager" else None)


def mine(*shape, dtype=torch.float32):
    return torch.full(shape or (2,), RANK, dtype=dtype, device=DEVICE)


def raises(kind, words, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except kind as error:
        text = str(error)
    else:
        text = "it raised nothing"
    assert words in text, text


# Right on NCCL


def batched_ring():
    got = mine()
    ops = [dist.P2POp(dist.isend, mine(), NEXT), dist.P2POp(dist.irecv, got, PREVIOUS)]
    (work,) = dist.batch_isend_irecv(ops)
    work.wait()
    assert got[0] == PREVIOUS


def refusals():
    raises(ValueError, "must be contiguous", dist.all_reduce, mine(2, 3).t())
    raises(ValueError, "non-overlapping and dense", dist.isend, mine(4)[::2], NEXT)
    raises(TypeError, "Short", dist.broadcast, mine(dtype=torch.int16), 0)
    raises(ValueError, "invalid tensor size", dist.gather, mine(), [mine(3)] * WORLD, RANK)
    lists = [[mine()] for _ in range(WORLD)]
    raises(NotImplementedError, "coalesced", dist.group.WORLD.allgather_coalesced, lists, [mine()])


def values():
    images = torch.arange(24.0, device=DEVICE).view(1, 2, 3, 4)
    dist.all_reduce(total := images.to(memory_format=torch.channels_last))
    assert_close(total, images * WORLD)
    dist.all_reduce(small := mine().to(torch.float8_e4m3fn))
    assert small.float()[0] == sum(range(WORLD))
    dist.all_reduce(x := mine(), async_op=True)
    dist.all_reduce(x, dist._make_nccl_premul_sum(0.5))
    assert x[0] == sum(range(WORLD)) * WORLD / 2


def reshaped():
    dist.all_gather_into_tensor(stacked := mine(WORLD, 2), mine())
    assert stacked[:, 0].tolist() == list(range(WORLD))
    dist.all_gather(pieces := [mine(1 + rank) for rank in range(WORLD)], mine(1 + RANK))
    assert [piece[-1] for piece in pieces] == list(range(WORLD))
    dist.reduce_scatter_tensor(x := mine(), mine(WORLD, 2), dist._make_nccl_premul_sum(2.0))
    assert x[0] == 2 * sum(range(WORLD))


def new_habits():
    """Each rank starts its send before its receive, so neither can wait for its partner first."""
    for size in [2] * 150 + [3]:
        dist.all_reduce(mine(size))
        ops = [
            dist.P2POp(dist.isend, mine(size), NEXT),
            dist.P2POp(dist.irecv, mine(size), PREVIOUS),
        ]
        dist.batch_isend_irecv(ops)[0].wait()


def futures():
    order, x = [], mine()
    future = dist.all_reduce(x, async_op=True).get_future()
    assert future.done()
    doubled = future.then(lambda done: order.append("then") or done.value()[0] * 2)
    assert order == ["then"]
    assert doubled.wait()[0] == 2 * sum(range(WORLD))


def ddp_with_a_hook():
    def halve(group, bucket):
        future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        return future.then(lambda done: done.value()[0].div_(2))

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), [DEVICE])
    model.register_comm_hook(None, halve)
    with model.join():
        for step in range(2 + RANK):
            model.zero_grad()
            model(torch.ones(2)).sum().backward()
            assert step > 0 or model.module.bias.grad == WORLD / 2


def device_wide_wait():
    dist.all_reduce(x := mine(), async_op=True)
    torch.cuda.synchronize()
    assert x[0] == sum(range(WORLD))


def late_new_group():
    if RANK > 0:
        dist.barrier()
    group = dist.new_group([0, 1])
    if RANK == 0:
        dist.barrier()
    if RANK < 2:
        dist.barrier(group)


def kernel_loaded():
    mine() * 2


def receives_on_a_side_stream():
    """Once the pairs are connected, no call holds the host. Loading a kernel would."""
    for sender in range(WORLD):
        if sender in (RANK, PREVIOUS):
            dist.send(mine(), NEXT) if sender == RANK else dist.recv(mine(), PREVIOUS)
    side, got = torch.cuda.Stream(), [mine(), mine()]
    side.wait_stream(torch.cuda.current_stream())
    with side:
        for each in got:
            dist.recv(each, PREVIOUS)
    for factor in (1, 2):
        dist.send(mine() * factor, NEXT)
    torch.cuda.current_stream().wait_stream(side)
    assert [each[0] for each in got] == [PREVIOUS, 2 * PREVIOUS]


def one_way_connected():
    if RANK < 2:
        dist.recv(mine(), 0) if RANK else dist.send(mine(), 1)


def other_way_connected():
    if RANK < 2:
        dist.send(mine(), 0) if RANK else dist.recv(mine(), 1)


def all_ways_connected():
    dist.all_to_all_single(mine(WORLD), mine(WORLD))


def first_receive_before_a_collective(use=torch.Tensor.neg):
    """Rank 0's host goes past its all_reduce, and so comes to the send that rank 1 waits for."""
    other, sent, total = dist.new_group(), mine(), mine()
    dist.barrier(other)
    dist.all_reduce(total)
    use(total)  # which loads its kernel
    if RANK == 1:
        work = dist.irecv(sent, 0, other)
    dist.all_reduce(total)
    use(total)
    if RANK == 0:
        work = dist.isend(sent, 1, other)
    if RANK < 2:
        work.wait()
        assert sent[0] == 0


def crossed_on_two_streams():
    """Only the stream that has waited for a call is behind it."""
    other, side, x, y = dist.new_group(), torch.cuda.Stream(), mine(), mine()
    for group in (other, None):
        dist.all_reduce(mine(), group=group)
    torch.cuda.synchronize()
    if RANK == 1:
        dist.send(y, 0, other)
    if RANK == 0:
        dist.recv(y, 1, other)
        side.wait_stream(torch.cuda.current_stream())
        with side:
            dist.recv(y, 1, other)
    dist.all_reduce(x)
    if RANK == 1:
        dist.send(y, 0, other)
    torch.cuda.synchronize()


def gloo_beside():
    host = dist.new_group(backend="gloo")
    dist.all_reduce(x := mine())
    calls = [lambda: dist.all_reduce(x), lambda: dist.barrier(host)]
    for call in calls[:: -1 if RANK else 1]:
        call()
    assert x[0] == sum(range(WORLD)) * WORLD
    got = [torch.empty(1), torch.empty(1)]
    ops = [dist.P2POp(dist.isend, torch.tensor([float(tag)]), NEXT, host, tag) for tag in (0, 1)]
    ops += [dist.P2POp(dist.irecv, got[tag], PREVIOUS, host, tag) for tag in (1, 0)]
    works = dist.batch_isend_irecv(ops)
    assert [work.wait() for work in works] == [True] * 4
    assert got == [0, 1]


def by_device():
    """The two backends of one group do not see each other's calls."""
    dist.all_reduce(x := mine())
    works = [
        dist.all_reduce(each, async_op=True) for each in [x, torch.ones(3)][:: -1 if RANK else 1]
    ]
    for work in works:
        work.wait()


def split():
    dist.barrier(dist.split_group(split_ranks=[[0, 1], list(range(2, WORLD))]))


# Wrong on NCCL


def lone_ring():
    works = [dist.isend(mine(), NEXT), dist.irecv(mine(), PREVIOUS)]  # ring
    for work in works:
        work.wait()


def lone_ring_of_large_tensors():
    """Too large for NCCL's buffers, which would let the sends finish."""
    for work in [dist.isend(mine(1 << 24), NEXT), dist.irecv(mine(1 << 24), PREVIOUS)]:
        work.wait()


def batch_against_lone():
    dist.barrier()
    if RANK == 0:
        dist.batch_isend_irecv([dist.P2POp(dist.isend, mine(), 1)])[0].wait()
    if RANK == 1:
        dist.recv(mine(), 0)


def first_batch_of_two():
    if RANK < 2:
        op = dist.P2POp(dist.irecv if RANK else dist.isend, mine(), 1 - RANK)
        dist.batch_isend_irecv([op])[0].wait()


def first_calls_crossed():
    groups = [dist.new_group(), dist.new_group()][:: -1 if RANK else 1]
    for work in [dist.all_reduce(mine(), group=group, async_op=True) for group in groups]:
        work.wait()


def first_send_before_a_host_call(size=2):
    """A barrier connects the ring, and none of the ways that transfers take."""
    host = dist.new_group(backend="gloo")
    dist.barrier()
    if RANK == 0:
        work = dist.isend(mine(size), 1)
    dist.barrier(host)
    if RANK == 1:
        work = dist.irecv(mine(size), 0)
    if RANK < 2:
        work.wait()


def large_send_before_a_host_call():
    first_send_before_a_host_call(1 << 21)


def first_batch_before_a_host_call():
    host = dist.new_group(backend="gloo")
    dist.barrier()
    ops = [dist.P2POp(dist.isend, mine(), NEXT), dist.P2POp(dist.irecv, mine(), PREVIOUS)]
    works = dist.batch_isend_irecv(ops) if RANK == 0 else []
    dist.barrier(host)
    (works or dist.batch_isend_irecv(ops))[0].wait()


def first_receive_of_nothing():
    """Gloo is made to hold the host, as NCCL does while it connects."""
    library = torch.library.Library("c10d", "IMPL")
    library.impl("recv_", lambda *_: threading.Event().wait(), "CPU")
    if RANK == 0:
        dist.irecv(mine(), 1)  # held


def first_receive_before_an_item():
    first_receive_before_a_collective(lambda total: total[0].item())


def first_receive_before_a_list():
    first_receive_before_a_collective(torch.Tensor.tolist)


def first_collective_after_a_split():
    host = dist.new_group(backend="gloo")
    dist.split_group(split_ranks=[[0, 1]])
    works = [dist.all_reduce(mine(), async_op=True)] if RANK else []
    dist.barrier(host)
    if not works:
        dist.all_reduce(mine())


def both_send_first():
    if RANK < 2:
        for work in [dist.isend(mine(), 1 - RANK), dist.irecv(mine(), 1 - RANK)]:
            work.wait()


def barrier_left_out():
    dist.barrier()
    if RANK != 1:
        dist.barrier()


def first_gather_crossed():
    """NCCL connects for each algorithm, and takes another for this than for a small all_reduce."""
    host = dist.new_group(backend="gloo")
    dist.barrier()
    works = [dist.all_gather_into_tensor(mine(WORLD, 2), mine(), async_op=True)] if RANK else []
    dist.barrier(host)
    if not works:
        dist.all_gather_into_tensor(mine(WORLD, 2), mine())


def group_of_one_first():
    if RANK == 0:
        dist.new_group([0])
    dist.all_reduce(mine(), group=dist.new_group())


def each_makes_its_own_group():
    dist.all_reduce(mine(), group=dist.new_group([RANK & ~1, RANK | 1]))


def transposed():
    if RANK < 2:
        dist.recv(mine(3, 2), 0) if RANK else dist.send(mine(2, 3).t(), 1)


def a_stream_is_stuck():
    """Rank 0 gets to the end of the script, but its stream never does."""
    torch.cuda.Stream()
    dist.barrier()
    if RANK == 0:
        dist.all_reduce(mine())  # stuck
    dist.all_reduce(mine(3), group=dist.new_group())


def a_stream_waits_for_a_stuck_call():
    other = dist.new_group()
    dist.barrier(other)
    dist.all_reduce(x := mine())
    if RANK == 0:
        dist.all_reduce(x, async_op=True).wait()
    dist.all_reduce(x, group=other)
    x.tolist()


def another_size():
    dist.barrier()
    dist.all_reduce(mine(3 if RANK == 1 else 2))


def read_too_soon():
    work = dist.all_reduce(x := mine(), async_op=True)
    x.sum()
    work.wait()


def only_on_gloo():
    host = dist.new_group(backend="gloo")
    dist.all_reduce(bits := torch.tensor([1 << RANK]), dist.ReduceOp.BOR, host)
    assert bits == 2**WORLD - 1
    dist.all_reduce(torch.eye(WORLD)[: RANK + 1].sum(0).to_sparse(), group=host)
    if RANK:
        dist.send(torch.ones(1), 0, host)
    else:
        assert {dist.recv(torch.ones(1), group=host) for _ in range(1, WORLD)} == {*range(1, WORLD)}
    dist.monitored_barrier(host)


def integer_averages():
    dist.all_reduce(x := torch.tensor(-3 * RANK).cuda(), dist.ReduceOp.AVG)
    assert x == int(-1.5 * (WORLD - 1))
    whole = torch.arange(WORLD).cuda() + 2 * RANK
    dist.reduce_scatter_tensor(own := x.new_empty(1), whole, dist.ReduceOp.AVG)
    assert own == RANK + WORLD - 1


def uneven_lists():
    received = [torch.empty(RANK + 1).cuda() for _ in range(WORLD)]
    dist.all_to_all(received, [torch.full((to + 1,), float(RANK)).cuda() for to in range(WORLD)])
    assert [each.tolist() for each in received] == [[by] * (RANK + 1) for by in range(WORLD)]


def batch_with_itself():
    sent, received = mine(), torch.empty_like(mine())
    calls = [dist.P2POp(dist.isend, sent, RANK), dist.P2POp(dist.irecv, received, RANK)]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    assert torch.equal(received, sent)


def two_orders_in_one_group():
    both = dist.new_group(backend="cpu:gloo,cuda:nccl")
    dist.all_reduce(mine(), group=both)
    tensors = [torch.ones(3), torch.ones(5).cuda()][:: 1 if RANK else -1]
    for work in [dist.all_reduce(each, group=both, async_op=True) for each in tensors]:
        work.wait()
    assert [each[0] for each in tensors] == [WORLD] * 2


def slow_thread():
    host = dist.new_group(backend="gloo")
    upload = threading.Timer(0 if RANK else 7, dist.barrier, [host])
    upload.start()
    if RANK:
        upload.join()
    dist.barrier()
    upload.join()


def any_source():
    host = dist.new_group(backend="gloo")
    dist.recv(torch.ones(1), group=host)


def finish():
    torch.cuda.synchronize()
    print("finished")


for name in sys.argv[2:]:
    globals()[name]()
