"""The script that shardcheck.testing runs on each rank."""

import importlib.util
import pickle
import sys
from pathlib import Path

import torch.distributed as dist


def main() -> None:
    call = pickle.loads(Path(sys.argv[1]).read_bytes())
    sys.path[:0] = call["path"]
    # By file, since pytest may have imported the module under a name that is not on the path.
    name = "__caller__" if call["module"] == "__main__" else call["module"]
    spec = importlib.util.spec_from_file_location(name, call["file"])
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot import {call['file']}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if call["init"]:
        dist.init_process_group("nccl")
    getattr(module, call["name"])(*pickle.loads(call["args"]))


if __name__ == "__main__":
    main()
