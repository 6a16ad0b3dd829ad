"""Runs scripts written for CUDA on the simulator and on a real backend, and compares the verdicts.

On NCCL this holds the simulator's rules to the library's. Ranks pose as nodes, so one GPU will do.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from built import PROGRAM, ROOT

SCRIPTS = ROOT / "tests/frontends/torch/scripts"
EVERYWHERE = "batched_ring futures ddp_with_a_hook device_wide_wait gloo_beside"
JOB = "--oracle jobs/pytorch_job.py"
DEEPSPEED, MEGATRON = "--oracle jobs/deepspeed_job.py", "--oracle jobs/megatron_job.py"
# The differences that docs/pytorch-gpu.md lists: the simulator's outcome, and NCCL's.
ONLY_ON_NCCL, FAILS_ON_NCCL = ["clean", "deadlock"], ["deadlock", "rank_failed"]
# By stage: the ranks, the command, and the kind of the first finding.
CASES = {
    "rules": [
        (3, f"rules.py lazy late_new_group {EVERYWHERE}", None),
        (3, f"rules.py eager split {EVERYWHERE}", None),
        (3, "rules.py lazy refusals", None),
        (3, "rules.py lazy values reshaped", None),
        (3, "rules.py lazy kernel_loaded receives_on_a_side_stream", None),
        (3, "rules.py mixed by_device batched_ring", None),
        (3, "rules.py eager first_batch_of_two batch_against_lone", None),
        (3, "rules.py lazy crossed_on_two_streams", None),
        (3, "rules.py eager first_receive_before_a_collective", None),
        (3, "rules.py lazy one_way_connected first_send_before_a_host_call", None),
        (3, "rules.py eager all_ways_connected first_send_before_a_host_call", None),
        (3, "rules.py eager all_ways_connected first_batch_before_a_host_call", None),
        (3, "rules.py lazy other_way_connected first_send_before_a_host_call", "deadlock"),
        (3, "rules.py eager first_send_before_a_host_call", "deadlock"),
        (3, "rules.py eager first_batch_before_a_host_call", "deadlock"),
        (3, "rules.py eager first_calls_crossed", "deadlock"),
        (3, "rules.py eager first_receive_before_an_item", "deadlock"),
        (3, "rules.py eager first_collective_after_a_split", "deadlock"),
        (2, "rules.py lazy both_send_first", FAILS_ON_NCCL),
        (3, "rules.py lazy barrier_left_out", "deadlock"),
        (3, "rules.py lazy lone_ring", "deadlock"),
        (3, "rules.py eager lone_ring", "deadlock"),
        (3, "rules.py lazy batch_against_lone", "deadlock"),
        (3, "rules.py lazy first_batch_of_two", "deadlock"),
        (3, "rules.py lazy first_calls_crossed", "deadlock"),
        (3, "rules.py lazy group_of_one_first", "deadlock"),
        (3, "rules.py eager late_new_group", "deadlock"),
        (3, "rules.py lazy a_stream_is_stuck", "deadlock"),
        (3, "rules.py lazy a_stream_waits_for_a_stuck_call", "deadlock"),
        (3, "rules.py lazy receives_on_a_side_stream", ONLY_ON_NCCL),
        (3, "rules.py eager first_gather_crossed", ONLY_ON_NCCL),
        (3, "rules.py eager all_ways_connected lone_ring_of_large_tensors", "deadlock"),
        (2, "rules.py lazy split", "rank_failed"),
        (2, "rules.py lazy transposed", "mismatch"),
        (3, "rules.py lazy another_size", "mismatch"),
        (2, "rules.py lazy read_too_soon", "race"),
    ],
    "training": [
        (2, f"{JOB} --dp ddp", None),
        (2, f"{JOB} --dp ddp --precision bf16", None),
        (2, f"{JOB} --dp zero", None),
        (2, f"{JOB} --dp fsdp1", None),
        (2, f"{JOB} --dp fsdp2 --precision bf16", None),
        (4, f"{JOB} --dp fsdp2 --tp 2 --hidden 24", None),
        (2, f"{JOB} --dp none --pp 2", None),
        (2, f"{JOB} --dp fsdp2 --scale-gradient 1.00001", "divergence"),
        (2, f"{JOB} --dp ddp --precision fp16 --model lm --clip 0.05", None),
        (2, f"{JOB} --dp fsdp2 --precision bf16 --model lm --dropout 0.1", None),
        (2, "--oracle habits/oracle_idioms.py lstm_dropout", None),
        (2, "--oracle habits/oracle_idioms.py drop_path", None),
    ],
    # These need their framework in the interpreter; pick them with -k.
    "frameworks": [
        (2, f"{DEEPSPEED} --stage 2 --clip 0.05 --accumulate 2", None),
        (2, f"{DEEPSPEED} --stage 2 --precision bf16 --overlap", None),
        (2, f"{DEEPSPEED} --stage 3 --zero-init --precision bf16", None),
        (2, f"{DEEPSPEED} --stage 2 --offload optimizer", None),
        (2, f"{DEEPSPEED} --stage 1 --pp 2 --accumulate 2", None),
        (2, f"{DEEPSPEED} --stage 1 --experts 4 --ep 2", None),
        (2, f"{DEEPSPEED} --stage 2 --scale-gradient 1.00001", "divergence"),
        (2, f"{DEEPSPEED} --stage 0 --precision bf16 --weight-decay 0.1", "divergence"),
        (4, f"{MEGATRON} --tp 2 --pp 2 --tie --distributed-optimizer --clip 0.05", None),
        (2, f"{MEGATRON} --distributed-optimizer --precision bf16 --overlap", None),
        (2, "--oracle jobs/colossalai_job.py --clip 0.05 --precision bf16", None),
        (2, "--oracle jobs/colossalai_job.py --plugin hybrid --model llama --tp 2 --stage 0", None),
        (2, "--oracle jobs/trainer_job.py --precision bf16", None),
        (2, "--oracle jobs/trainer_job.py --way zero2 --accumulation 2", None),
        (2, "--oracle jobs/trainer_job.py --loop accelerate --way fsdp2", None),
        (2, "--oracle jobs/lightning_job.py --clip 0.05", None),
    ],
}


def fault(python, backend, ranks, command, kind):
    """Why the case falls short, or None."""
    words = [SCRIPTS / word if word.endswith(".py") else word for word in command.split()]
    words += ["finish"] * (kind in ("deadlock", ONLY_ON_NCCL))
    launch = [
        "--python",
        python,
        "--backend",
        f"sim,{backend}",
        "--nnodes",
        str(ranks),
        "--nproc=1",
    ]
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, "torch", *launch, "--json", "-", *words]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    results = json.loads(done.stdout)["results"] if done.stdout else []
    outcomes = [
        [result["verdict"], *((f["kind"], f["culprits"]) for f in result["findings"][:1])]
        for result in results
    ]
    kinds = [outcome[1][0] if outcome[1:] else outcome[0] for outcome in outcomes]
    endings = re.findall(r"\[rank\d+\] finished", done.stderr)
    if len(endings) >= ranks * (1 + (kind == ONLY_ON_NCCL)):
        return "the library did not hang"
    if kinds == kind:
        return None
    if kinds == [kind or "clean"] * 2 and outcomes[0] == outcomes[1]:
        return None
    return f"{outcomes}\n{done.stderr[-6000:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=CASES)
    parser.add_argument("--backend", default="nccl")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("-k", default="", help="only the commands that match")
    options = parser.parse_args()

    def holds(case):
        why = fault(options.python, options.backend, *case)
        print(f"FAILED {case[1]}: {why}" if why else f"ok {case[1]}", flush=True)
        return why is None

    cases = [case for case in CASES[options.stage] if re.search(options.k, case[1])]
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(holds, cases))
    sys.exit(not (outcomes and all(outcomes)))


if __name__ == "__main__":
    main()
