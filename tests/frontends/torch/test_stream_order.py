"""The vector clocks of the stream checker, against every order in which a program can run."""

import importlib.util
import random
from typing import NamedTuple

import pytest
from built import ROOT

spec = importlib.util.spec_from_file_location("order", ROOT / "python/shardcheck/_cuda/order.py")
order = importlib.util.module_from_spec(spec)
spec.loader.exec_module(order)

STREAMS, EVENTS, BUFFERS = 3, 2, 2
HOST = STREAMS


class Range(NamedTuple):
    begin: int
    end: int

    def overlaps(self, other):
        return max(self.begin, other.begin) < min(self.end, other.end)


class Step(NamedTuple):
    kind: str
    stream: int
    other: int  # an event or a buffer
    part: Range


def random_program(choices):
    kinds = ["read", "write", "record", "wait", "hold_host", "host_read", "renew", "record_stream"]
    program = []
    for _ in range(choices.randint(3, 11)):
        (kind,) = choices.choices(kinds, [4, 4, 4, 4, 1, 1, 2, 1])
        begin = choices.randrange(3)
        part = Range(begin, choices.randint(begin + 1, 3))
        program.append(Step(kind, choices.randrange(STREAMS), choices.randrange(EVENTS), part))
    return program


def checked(program):
    """The steps that the checker says race, each with the step that it names."""
    checker = order.Order()
    queues = [order.Queue(str(number)) for number in range(STREAMS)]
    events = [{} for _ in range(EVENTS)]
    buffers = [order.Memory(queues[0]) for _ in range(BUFFERS)]
    races = {}
    for index, (kind, stream, other, part) in enumerate(program):
        queue = checker.host if kind == "host_read" else queues[stream]
        if kind == "record":
            events[other] = queue.record()
        elif kind in ("wait", "hold_host"):
            (queue if kind == "wait" else checker.host).wait(events[other])
        elif kind == "record_stream":
            buffers[other].recorded.add(queue)
        elif kind == "renew":
            checker.free(buffers[other], index)
            checker.allocate(buffers[other], queue)
        elif conflict := checker.access(buffers[other], queue, part, kind == "write", index):
            races[index] = conflict.earlier.site
    return races


def overtakings(program):
    """Runs it in every way. Returns the pairs of steps of which the later was seen to end first."""
    seen, pairs = set(), set()
    runs_on = [HOST if step.kind in ("hold_host", "host_read") else step.stream for step in program]

    def can_run(index, done):
        step = program[index]
        ahead = (at for at in range(index) if runs_on[at] in (HOST, runs_on[index]))
        records = [at for at in range(index) if program[at][::2] == ("record", step.other)]
        awaited = records[-1:] if step.kind in ("wait", "hold_host") else []
        return done.issuperset([*ahead, *awaited])

    def explore(done):
        if done not in seen:
            seen.add(done)
            rest = [index for index in range(len(program)) if index not in done]
            for index in (each for each in rest if can_run(each, done)):
                pairs.update((earlier, index) for earlier in rest if earlier < index)
                explore(done | {index})

    explore(frozenset())
    return pairs


def conflicts(program):
    """The pairs of accesses whose order matters, were the allocator to reuse all that it may."""
    uses = [[] for _ in range(BUFFERS)]  # of each buffer, since it was made
    homes, recorded = [0] * BUFFERS, [set() for _ in range(BUFFERS)]
    inherited, pools = [[] for _ in range(BUFFERS)], [[] for _ in range(STREAMS)]
    pairs = set()
    for index, (kind, stream, buffer, part) in enumerate(program):
        if kind == "record_stream":
            recorded[buffer].add(stream)
        elif kind == "renew":
            spared = {homes[buffer], *recorded[buffer]}
            on_gpu = [at for at in uses[buffer] if program[at].kind != "host_read"]
            pools[homes[buffer]] += [at for at in on_gpu if program[at].stream not in spared]
            # The pool's own stream is ahead of whatever it has waited for by now.
            inherited[buffer] = [at for at in pools[stream] if (at, index) in overtakings(program)]
            uses[buffer], homes[buffer], recorded[buffer] = [], stream, set()
        elif kind in ("read", "write", "host_read"):
            for at in uses[buffer]:
                if "write" in (kind, program[at].kind) and part.overlaps(program[at].part):
                    pairs.add((at, index))
            pairs.update((at, index) for at in inherited[buffer] if kind == "write")
            uses[buffer].append(index)
    return pairs


@pytest.mark.parametrize("seed", range(4))
def test_a_race_is_reported_exactly_where_some_run_reverses_a_conflict(seed):
    choices, racy = random.Random(seed), 0
    for _ in range(500):
        program = random_program(choices)
        expected = conflicts(program) & overtakings(program)
        found = checked(program)
        assert found.keys() == {later for _, later in expected}, program
        assert {(earlier, later) for later, earlier in found.items()} <= expected, program
        racy += bool(found)
    assert 100 < racy < 400
