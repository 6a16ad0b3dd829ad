"""run_programs.py BACKEND FILE FOLDER: makes the calls of program scenarios with torch.distributed.

Each rank writes a line for each program into FOLDER, with the values that its calls left.
"""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

TYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int64": torch.int64,
    "int32": torch.int32,
    "uint8": torch.uint8,
}
backend, file, folder = sys.argv[1:]
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if backend == "nccl" else None
if device:
    torch.cuda.set_device(device)
dist.init_process_group(backend, device_id=device, timeout=timedelta(seconds=60))
rank = dist.get_rank()
programs = json.loads(Path(file).read_text())
groups = {name: dist.new_group(ranks) for name, ranks in programs[0]["groups"].items()}


def values(line, number, count):
    """Small whole numbers, whose sums and products every type holds exactly."""
    numbers = [(rank * 5 + number * 3 + at * at) % 3 + 1 for at in range(count)]
    return torch.tensor(numbers, dtype=TYPES[line["dtype"]], device=device)


def start(line, number):
    """Returns the works, and the tensors that hold a result."""
    op, group, count = line["op"], groups.get(line["group"]), line["count"]
    size, own = dist.get_world_size(group), values(line, number, count)
    options = {"group": group, "async_op": True}
    if "reduce_op" in line:
        options["op"] = getattr(dist.ReduceOp, line["reduce_op"].replace("prod", "product").upper())
    if op == "all_reduce":
        return [dist.all_reduce(own, **options)], [own]
    if op == "reduce":  # which may spoil the others' inputs
        return [dist.reduce(own, line["root"], **options)], [own] * (rank == line["root"])
    if op == "broadcast":
        return [dist.broadcast(own, line["root"], **options)], [own]
    if op == "all_gather":
        whole = values(line, number, count * size)
        return [dist.all_gather_into_tensor(whole, own, **options)], [whole]
    if op == "reduce_scatter":
        return [dist.reduce_scatter_tensor(own, values(line, number, count * size), **options)], [
            own
        ]
    if op == "all_to_all":
        sent, received = line["send_counts"], line["recv_counts"]
        source, target = values(line, number, sum(sent)), values(line, number, sum(received))
        return [dist.all_to_all_single(target, source, received, sent, **options)], [target]
    if op == "barrier":
        return [dist.barrier(**options)], []
    transfers = [
        dist.P2POp(
            dist.isend if call["op"] == "send" else dist.irecv,
            values(line, number + at, count),
            call["peer"],
            group,
        )
        for at, call in enumerate(line.get("calls", [line]))
    ]
    tensors = [each.tensor for each in transfers]
    if op == "batch":
        return dist.batch_isend_irecv(transfers), tensors
    return [transfers[0].op(tensors[0], line["peer"], group)], tensors


def run(program):
    handles, results = {}, []
    for number, line in enumerate(program):
        if rank not in line["ranks"]:
            continue
        if line["op"] == "wait":
            works = handles.pop(line["handle"])
        else:
            works, tensors = start(line, number)
            results += tensors
        if "async" in line:
            handles[line["async"]] = works
        else:
            for work in works:
                work.wait()
    return [tensor.tolist() for tensor in results]


def connect(name):
    """A scenario's calls never hold the host, which on NCCL is true only once it has connected."""
    size = dist.get_world_size(groups.get(name))
    line = {"group": name, "dtype": "fp32", "count": 1}
    line["root"] = programs[0]["groups"].get(name, [0])[0]
    line |= {"send_counts": [1] * size, "recv_counts": [1] * size}
    for op in ("all_reduce", "all_gather", "broadcast", "all_to_all"):
        start(line | {"op": op}, 0)[0][0].wait()


for name, members in {"world": [rank], **programs[0]["groups"]}.items():
    if rank in members:
        connect(name)

with Path(folder, f"rank-{rank}.jsonl").open("w", buffering=1) as output:
    for each in programs:
        print(json.dumps(run(each["program"])), file=output)
        dist.barrier()
dist.destroy_process_group()
