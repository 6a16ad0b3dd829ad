"""stored_tensors.py FOLDER: processes store large tensors at once, which differ in one element."""

import multiprocessing
import random
import sys
from pathlib import Path

import torch
from shardcheck._oracle.spool import Spool, identify
from shardcheck._oracle.tensors import narrowed

torch.set_num_threads(1)
SIZE = 200_001
folder = Path(sys.argv[1])
spool = Spool(folder)
places = [0, 1, 65_535, 65_536, SIZE - 1, *random.Random(0).sample(range(SIZE), 20)]
tensors = [torch.zeros(SIZE).index_fill(0, torch.tensor(place), 1) for place in places]
tensors += [torch.zeros(SIZE), torch.zeros(SIZE + 1), -torch.zeros(SIZE)]


def stored(seed):
    order = random.Random(seed).sample(range(len(tensors)), len(tensors))
    return {index: spool.put(tensors[index]) for index in order}


with multiprocessing.get_context("fork").Pool(4) as pool:
    first, *others = pool.map(stored, range(4))
assert all(other == first for other in others), "equal tensors have other names"
assert len({*first.values()}) == len(tensors) == len([*folder.iterdir()])
for index, blob in first.items():
    assert identify(spool.get(blob)) == identify(tensors[index]), index

packed = []
spool.unpack(spool.pack(tensors), lambda blob, _: packed.append(blob))
assert packed == [identify(each) for each in tensors], "a pass's inputs cannot be recognised"

widened = torch.randn(SIZE).double()
assert narrowed(widened).dtype == torch.float32
for other in (1 + 2**-40, 1e300, torch.nan):
    widened[-1] = other
    assert narrowed(widened) is widened, other
print("all stored")
