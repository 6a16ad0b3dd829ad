"""streams.py [--bug]: each function leaves out one wait with --bug. Comments mark the accesses."""

import sys

import numpy
import torch
import torch.distributed as dist

SAFE = "--bug" not in sys.argv
dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
main, side, other = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()


def wait_before():
    x = torch.ones(4, device="cuda")  # before: first
    if SAFE:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        dist.all_reduce(x)  # before: then
    main.wait_stream(side)


def wait_on_the_wrong_stream():
    x = torch.ones(4, device="cuda")
    work = dist.all_reduce(x, async_op=True)  # wrong stream: first
    with main if SAFE else side:
        work.wait()
    x.add_(1)  # wrong stream: then


def event_recorded_too_early():
    event = torch.cuda.Event()
    with side:
        event.record()
        x = torch.ones(4, device="cuda")  # event: first
        if SAFE:
            event.record()
    event.wait()
    x.sum()  # event: then
    side.wait_stream(main)


def freed_in_use():
    x = torch.ones(4, device="cuda")
    side.wait_stream(main)
    with side:
        x.sum()  # freed: first
    if SAFE:
        x.record_stream(side)
    del x  # freed: here
    torch.zeros(4, device="cuda")  # freed: then


def copy_to_the_host():
    copy = torch.ones(4, device="cuda").to("cpu", non_blocking=True)  # host: first
    if SAFE:
        main.synchronize()
    copy.tolist()  # host: then


def view_in_numpy():
    """As Megatron's dispatcher takes the sizes of its all_to_all."""
    sizes = torch.arange(4, device="cuda").to("cpu", non_blocking=True)  # numpy: first
    array = sizes.numpy()
    assert array.shape == (4,)
    if SAFE:
        main.synchronize()
    assert (array + 1).tolist() == [1, 2, 3, 4]  # numpy: then
    assert (array[1], array.sum(), list(array), str(array)) == (1, 6, [0, 1, 2, 3], "[0 1 2 3]")
    assert torch.from_numpy(numpy.concatenate([array, array])).equal(sizes.repeat(2))


def no_race():
    flat = torch.ones(2, 4, device="cuda")
    side.wait_stream(main)
    with side:
        flat[:, 0].add_(1)
        ready = flat[:, 0].sum()
    flat[:, 1].add_(1)  # other bytes
    other.wait_stream(side)
    main.wait_stream(other)  # and so for side
    ready.add_(1)
    side.wait_stream(main)
    with side:
        flat.sum().item()  # holds the host
    flat.zero_()

    weight = torch.ones(4, device="cuda", requires_grad=True)
    side.wait_stream(main)
    with side:
        loss = weight.exp().sum()
    for _ in range(2):
        loss.backward(retain_graph=True)  # runs on the forward pass's stream, and is waited for
        with side:
            torch.ones(4, device="cuda")  # not in the memory of a gradient that is being added
    weight.grad.sum()


for check in (
    wait_before,
    wait_on_the_wrong_stream,
    event_recorded_too_early,
    freed_in_use,
    copy_to_the_host,
    view_in_numpy,
    no_race,
):
    check()
    torch.cuda.synchronize()
