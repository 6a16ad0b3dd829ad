"""large_tensors.py COLLECTIVE MEBIBYTES: each rank's tensors take that much in all."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
name, ranks = sys.argv[1], dist.get_world_size()
elements = int(sys.argv[2]) * 2**20 // 4
piece = elements // (ranks + 1)
sizes = {
    "all_reduce": [elements],
    "all_gather_into_tensor": [piece * ranks, piece],
    "reduce_scatter_tensor": [piece, piece * ranks],
    "all_to_all_single": [elements // 2, elements // 2],
}[name]
tensors = [torch.ones(size) for size in sizes]
for _ in range(2):
    getattr(dist, name)(*tensors)
    getattr(dist, name)(*tensors, async_op=True).wait()
dist.destroy_process_group()
