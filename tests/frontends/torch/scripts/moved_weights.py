"""moved_weights.py COUNT: moves weights about at random. Each is its own number, which tells."""

import random
import sys

import torch
from shardcheck._oracle.watch.provenance import Provenance

aten = torch.ops.aten


def moved(seed):
    choose, provenance, tensors = random.Random(seed), Provenance(), []

    def run(op, *args):
        result = op(*args)
        provenance.follow(op, args, {}, result)
        return result

    def some_of(tensor, count=None):
        step = choose.choice([1, 1, 1, 2]) if count is None or 2 * count <= len(tensor) else 1
        count = choose.randint(0, len(tensor) // step) if count is None else count
        start = choose.randint(0, len(tensor) - count * step)
        return tensor[start : start + count * step : step]

    for _ in range(3):
        weight = torch.zeros(choose.randint(1, 9))
        weight += torch.arange(len(weight)) + provenance.number(weight).first
        tensors.append(weight)
    for _ in range(8):
        source = some_of(choose.choice(tensors))
        match choose.choice(["cat", "cat", "copy", "copy", "clone", "pad", "flip"]):
            case "cat":
                parts = [source, torch.zeros(choose.randint(0, 2)), some_of(choose.choice(tensors))]
                tensors.append(run(aten.cat.default, parts))
            case "copy" if provenance.knows(source):
                roomy = [each for each in tensors[3:] if len(each) >= len(source)]
                tensors.append(choose.choice([*roomy, torch.zeros(len(source) + 4)]))
                run(
                    aten.copy_.default,
                    some_of(tensors[-1], len(source)),
                    run(aten.clone.default, source),
                )
            case "clone":
                tensors.append(run(aten.clone.default, source))
            case "pad":
                tensors.append(run(aten.constant_pad_nd.default, source, [1, 2], 0))
            case "flip":
                tensors.append(run(aten.flip.default, source, [0]))
    for tensor in [*tensors, *map(some_of, tensors)]:
        traced = torch.zeros(len(tensor))
        for origin, local, elements in provenance.trace(tensor):
            traced[local] = torch.arange(origin.shape.numel())[elements] + float(origin.first)
            if isinstance(local, slice) and not isinstance(elements, slice):
                assert (elements.diff() != 1).any(), f"seed {seed}: a run of {tensor} is in parts"
        assert traced.equal(tensor), f"seed {seed}: {tensor} is traced as {traced}"


for each in range(int(sys.argv[1])):
    moved(each)
print("all traced")
