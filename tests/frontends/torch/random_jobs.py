"""Runs seeded random training jobs, all of them correct, under `shardcheck torch --oracle`.

Any verdict but "clean" is a false alarm, a gap in the oracle, or a new defect of the framework.
"""

import argparse
import contextlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("SHARDCHECK_BIN", ROOT / "build/bin/shardcheck")).resolve()
SCRIPTS = Path(__file__).resolve().parent / "scripts/jobs"
ELEMENTWISE = ["sgd", "momentum", "nesterov", "adam", "amsgrad", "adamw", "adamax", "nadam"]
ELEMENTWISE += ["radam", "rmsprop", "adagrad", "adadelta"]

T = TypeVar("T")


class Job(SimpleNamespace):
    """`nproc` and a script's flags. A flag that is None, False or not set is not passed."""

    def __getattr__(self, name: str) -> None:
        return None

    def flags(self) -> Iterator[str]:
        for name, value in vars(self).items():
            if name != "nproc" and value is not None and value is not False:
                yield "--" + name.replace("_", "-")
                if value is not True:
                    yield str(value)


class Dice(Random):
    def pick(self, *choices: T) -> T:
        return self.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def maybe(self, probability: float, *choices: T) -> T | None:
        return self.choice(choices) if self.chance(probability) else None


def training(dice: Dice) -> Job:
    return Job(
        precision=dice.pick("fp32", "fp32", "bf16", "bf16", "fp16"),
        steps=dice.pick(2, 3),
        batch=dice.pick(1, 2, 3, 5),
        accumulate=dice.pick(1, 1, 2, 3),
        clip=dice.maybe(0.6, 0.05, 0.5, 100.0),
        weight_decay=dice.maybe(0.5, 0.01, 0.1),
        lr_schedule=dice.chance(0.4),
        data=dice.pick("loader", "generated"),
        dropout=dice.maybe(0.15, 0.1),
        seed=dice.randrange(1000),
    )


def small_model(dice: Dice) -> Job:
    job = training(dice)
    job.model = dice.pick("mlp", "lm")
    job.width, job.hidden = dice.pick(7, 11, 16), dice.pick(9, 23, 32)
    job.tie = job.model == "lm" and dice.chance(0.5)
    job.freeze, job.groups = dice.chance(0.2), dice.chance(0.4)
    return job


def pytorch(dice: Dice) -> Job:
    job = small_model(dice)
    job.optimizer = dice.pick(*ELEMENTWISE, "adamw", "adafactor")
    job.closure, job.keep_grads = dice.chance(0.2), dice.chance(0.2)
    job.growth_interval = dice.maybe(0.5, 1, 2) if job.precision == "fp16" else None
    layout = dice.pick("dp", "dp", "dp", "dp", "tp", "pp", "pp")
    if layout == "dp":
        job.dp = dice.pick("ddp", "zero", "fsdp1", "fsdp1", "fsdp2", "fsdp2")
        job.nproc = dice.pick(2, 3, 4, 5)
        if job.dp.startswith("fsdp") and dice.chance(0.3):
            job.replicas, job.nproc = 2, dice.pick(4, 6)
    elif layout == "tp":
        job.dp, job.tp = dice.pick(("none", 2), ("none", 4), ("fsdp2", 2), ("fsdp2", 2))
        job.nproc = job.tp * (1 if job.dp == "none" else dice.pick(2, 3))
    else:
        job.dp = dice.pick("none", "none", "ddp", "fsdp2")
        job.pp = dice.pick(2, 3) if job.dp == "none" else 2
        job.tp = dice.maybe(0.2, 2) if job.dp == "none" else None
        job.nproc = job.pp * (job.tp or 1) * (1 if job.dp == "none" else 2)
        job.schedule = dice.pick(
            "gpipe", "1f1b", "interleaved", "looped", "zero-bubble", "zero-bubble-v"
        )
        job.layers = job.pp * (1 if job.schedule in ("gpipe", "1f1b") else 2) + dice.pick(0, 1)
        job.accumulate = job.pp * dice.pick(1, 2)
    if job.tp:
        job.hidden = job.tp * dice.pick(3, 5)
    job.no_sync = not job.pp and job.accumulate > 1 and dice.chance(0.5)
    job.bucket_view = job.dp in ("ddp", "zero") and dice.chance(0.5)
    job.orig_params = job.dp == "fsdp1" and dice.chance(0.6)
    if job.dp.startswith("fsdp"):
        job.keep_gathered = dice.chance(0.3)
        if job.precision != "fp32":
            job.autocast, job.reduce_fp32 = dice.chance(0.25), dice.chance(0.5)
    return job


def pytorch_left_out(job: Job) -> dict[str, object]:
    fp16, flat = job.precision == "fp16", job.dp == "fsdp1"
    return {
        "GradScaler refuses a closure": fp16 and job.closure,
        "a pipeline schedule has no loss scaling": fp16 and job.pp,
        "a pipeline schedule does not tie weights across stages": job.tie and job.pp,
        "DDP's reducer does not support a backward pass split in two": (
            job.dp == "ddp" and job.pp and job.schedule.startswith("zero-bubble")
        ),
        "Adafactor raises on a sharded DTensor": (
            job.optimizer == "adafactor" and (job.tp or job.dp == "fsdp2")
        ),
        "FSDP1 needs use_orig_params to tell weights apart": (
            flat and not job.orig_params and (job.freeze or job.groups)
        ),
        "defect: FSDP1 zeroes a frozen weight's gradient on a stream that nothing waits for": (
            flat and job.freeze and job.keep_grads
        ),
        "FSDP1 supports only elementwise optimizers": flat and job.optimizer == "adafactor",
    }


def deepspeed(dice: Dice) -> Job:
    job = small_model(dice)
    configured = ["adam", "adamw", "adamw", "torch-adamw", "sgd", "lamb"]
    job.optimizer = dice.pick(*ELEMENTWISE, "adafactor")
    if dice.chance(0.5):
        job.optimizer = "config-" + dice.choice(configured)
    kind = dice.pick("dense", "dense", "dense", "pipeline", "experts")
    if kind == "dense":
        job.stage, job.nproc = dice.pick(0, 1, 2, 3, 3), dice.pick(2, 3, 4)
        job.zero_init = job.stage == 3 and dice.chance(0.4)
        if job.stage and dice.chance(0.25):
            job.offload = dice.pick("optimizer", "all") if job.stage == 3 else "optimizer"
    elif kind == "pipeline":
        job.stage = dice.pick(0, 1)
        job.pp, job.nproc = dice.pick((2, 2), (3, 3), (2, 4), (2, 4))
        job.layer_specs = job.tie or dice.chance(0.5)
    else:
        job.stage, job.experts = dice.pick(0, 1, 2), 4
        job.ep, job.nproc = dice.pick((1, 2), (2, 2), (2, 4), (4, 4))
        job.top_k, job.drop_tokens = dice.pick(1, 2), dice.chance(0.3)
        job.balance = dice.maybe(0.5, 0.01)
    if job.stage:
        job.overlap, job.bucket = dice.chance(0.4), dice.maybe(0.6, 100, 500)
        job.no_contiguous, job.no_reduce_scatter = dice.chance(0.15), dice.chance(0.15)
        job.round_robin = job.stage < 3 and dice.chance(0.2)
        job.accumulate_fp32 = job.precision == "bf16" and dice.chance(0.3)
    return job


def deepspeed_left_out(job: Job) -> dict[str, object]:
    whole_tensors = job.optimizer in ("adafactor", "config-lamb")
    stateless = job.optimizer == "sgd" and not job.weight_decay
    return {
        "defect: LAMB and Adafactor take a flat shard for a tensor": whole_tensors and job.stage,
        "defect: in bf16 without ZeRO, initialize() takes a step": (
            job.precision == "bf16" and not job.stage and not stateless
        ),
        "defect: in fp16 without ZeRO, the loss is not scaled": (
            job.precision == "fp16" and not job.stage
        ),
        "defect: without ZeRO, the norm is the mean of each rank's with its own experts": (
            (job.ep or 1) > 1 and job.precision == "fp32" and not job.stage and job.clip
        ),
        "defect: an fp32 pipeline without ZeRO clips by the first stage's norm": (
            job.pp and job.precision == "fp32" and not job.stage and job.clip
        ),
        "ZeRO-1 and 2 rebuild Adagrad with one group, and raise if there were more": (
            job.optimizer == "adagrad" and job.stage in (1, 2) and (job.groups or job.experts)
        ),
        "experts need contiguous gradients and reduce_scatter": (
            job.experts and (job.no_contiguous or job.no_reduce_scatter)
        ),
    }


def colossalai(dice: Dice) -> Job:
    job = small_model(dice)
    own = ["hybrid-adam", "fused-adam", "lamb", "adafactor", "came"]
    job.optimizer = dice.choice(own if dice.chance(0.5) else ELEMENTWISE)
    job.plugin = dice.pick("ddp", "zero", "zero", "zero", *["hybrid"] * 5, "moe")
    job.nproc = dice.pick(2, 3, 4)
    if job.plugin == "ddp":
        job.precision, job.stage = "fp32", 0
    elif job.plugin == "zero":
        job.stage = dice.pick(1, 2)
    else:
        job.width = job.hidden = None
        job.tie, job.vocabulary = dice.chance(0.4), dice.pick(101, 128)
        job.stage = dice.pick(0, 1, 2)
        if job.plugin == "moe":
            job.model = "mixtral"
            job.ep, job.nproc = dice.pick((2, 2), (2, 4), (4, 4))
        else:
            job.model = dice.pick("llama", "llama", "gpt2")
            job.tp, job.pp = dice.pick((2, 1), (2, 1), (1, 2), (2, 2), (1, 1))
            job.nproc = dice.choice([size for size in (2, 4) if size >= job.tp * job.pp])
            if job.pp > 1:
                job.accumulate, job.chunks = dice.pick(2, 4), dice.maybe(0.3, 2)
                job.layers = 4 if job.chunks else dice.pick(2, 3)
            if job.tp > 1:
                job.sp_mode = dice.maybe(0.4, "split_gather", "ring")
            elif job.pp == 1:
                job.sp_mode, job.sp = "all_to_all", 2
    job.overlap = job.stage > 0 and dice.chance(0.4)
    job.offload = job.stage > 0 and dice.chance(0.15)
    job.no_sync = job.accumulate > 1 and job.stage < 2 and job.pp in (None, 1) and dice.chance(0.5)
    return job


def colossalai_left_out(job: Job) -> dict[str, object]:
    tp, pp, wide = (job.tp or 1) > 1, (job.pp or 1) > 1, job.precision == "fp32"
    return {
        "a pipeline refuses ZeRO-2": pp and job.stage == 2,
        "the hybrid plugins refuse ZeRO in fp32": (
            job.plugin in ("hybrid", "moe") and job.stage and wide
        ),
        "GPT-2 has no all_to_all mode": job.model == "gpt2" and job.sp_mode == "all_to_all",
        "Adagrad makes its states before the weights are cut or padded": (
            job.optimizer == "adagrad" and job.plugin in ("hybrid", "moe")
        ),
        "Adafactor has no learning rate to schedule": job.optimizer == "adafactor"
        and job.lr_schedule,
        "experts need ZeRO": job.ep and not job.stage,
        "FusedAdam has no CPU kernel": job.offload and job.optimizer == "fused-adam",
        "defect: a pipeline's step does not wait for ZeRO's stream": (
            pp and job.overlap and job.nproc > job.tp * job.pp
        ),
        "defect: the ring mode keeps the wrong input for the gradient": job.sp_mode == "ring",
        "defect: sequence parallelism does not reduce the biases of row-parallel layers": (
            job.model == "gpt2" and job.sp_mode
        ),
        "defect: distributed CAME corrupts its states": (
            job.optimizer == "came" and job.plugin != "ddp"
        ),
        "defect: Adafactor under ZeRO does not reduce its statistics": (
            job.optimizer == "adafactor" and job.stage
        ),
        "defect: Adafactor's statistics count the vocabulary's padding": (
            job.optimizer == "adafactor" and job.vocabulary == 101
        ),
        "defect: LAMB under ZeRO takes a norm in 16 bits": (
            job.optimizer == "lamb" and job.stage and not wide
        ),
        "defect: in 16 bits, LAMB and Adafactor take a tp shard for a tensor": (
            job.optimizer in ("lamb", "adafactor") and tp and not wide
        ),
        "defect: the norm of experts is added to the dense norm": job.ep and job.clip,
        "defect: the norm counts GPT-2's fused shards as copies": (
            job.model == "gpt2" and tp and job.clip
        ),
    }


def megatron(dice: Dice) -> Job:
    job = training(dice)
    job.tp, job.pp, job.nproc = dice.pick(
        (1, 1, 2), (1, 1, 3), (2, 1, 2), (2, 1, 4), (4, 1, 4), (1, 2, 2), (1, 2, 4), (2, 2, 4)
    )
    if job.pp > 1 and dice.chance(0.4):
        job.virtual, job.layers, job.accumulate = 2, 4, dice.pick(2, 4)
    job.query_groups = dice.maybe(0.3, 2) if job.tp < 4 else None
    job.tie, job.swiglu, job.rms_norm, job.rope = (dice.chance(0.5) for _ in range(4))
    job.no_bias, job.recompute = dice.chance(0.3), dice.chance(0.2)
    job.optimizer = dice.pick("adam", "adam", "adam", "sgd")
    job.distributed_optimizer, job.overlap = dice.chance(0.6), dice.chance(0.4)
    job.overlap_gather = job.distributed_optimizer and job.overlap and dice.chance(0.5)
    job.reduce_fp32 = job.precision != "fp32" and dice.chance(0.5)
    job.growth_interval = dice.maybe(0.5, 1, 2) if job.precision == "fp16" else None
    return job


def megatron_left_out(job: Job) -> dict[str, object]:
    return {
        "the distributed optimizer supports only Adam": (
            job.distributed_optimizer and job.optimizer != "adam"
        ),
    }


def library(dice: Dice, *loops: str) -> Job:
    return Job(
        loop=dice.choice(loops),
        nproc=dice.pick(2, 3),
        precision=dice.pick("fp32", "bf16", "bf16", "fp16"),
        accumulation=dice.pick(1, 2, 3),
        clip=dice.pick(0, 0.05, 100.0),
    )


def transformers(dice: Dice) -> Job:
    job = library(dice, "trainer", "accelerate")
    job.way = dice.pick("ddp", "fsdp1", "fsdp2", "zero1", "zero2", "zero3")
    job.tied, job.recompute = dice.chance(0.5), dice.chance(0.3)
    return job


def lightning(dice: Dice) -> Job:
    job = library(dice, "trainer", "fabric")
    job.way = dice.pick("ddp", "fsdp")
    return job


def lightning_left_out(job: Job) -> dict[str, object]:
    return {
        "the Trainer refuses to clip under FSDP": (
            job.loop == "trainer" and job.way == "fsdp" and job.clip
        )
    }


def torchtitan(dice: Dice) -> Job:
    replicas, tp, nproc = dice.pick((1, 1, 2), (1, 1, 3), (2, 1, 4), (1, 2, 2), (1, 2, 4))
    flags = {
        "parallelism.data-parallel-replicate-degree": replicas,
        "parallelism.tensor-parallel-degree": tp,
        "training.global-batch-size": 2 * nproc // tp * dice.pick(1, 2),
        "activation-checkpoint.mode": dice.pick("none", "selective", "full"),
    }
    return Job(nproc=nproc, precision=dice.pick("fp32", "bf16"), **flags)


@dataclass(frozen=True)
class Framework:
    environment: str  # for tools/pytorch-env
    script: str
    weight: int
    draw: Callable[[Dice], Job]
    # Each reason to leave a job out, and whether it applies. A "defect" is the framework's own.
    left_out: Callable[[Job], dict[str, object]] = lambda _: {}


# DeepSpeed and ColossalAI never draw --growth-interval: both halve the gradient as the scale grows.
FRAMEWORKS = {
    "pytorch": Framework("torch", "pytorch_job.py", 40, pytorch, pytorch_left_out),
    "deepspeed": Framework("deepspeed", "deepspeed_job.py", 25, deepspeed, deepspeed_left_out),
    "colossalai": Framework("colossalai", "colossalai_job.py", 13, colossalai, colossalai_left_out),
    "megatron": Framework("megatron", "megatron_job.py", 12, megatron, megatron_left_out),
    "transformers": Framework("transformers", "trainer_job.py", 5, transformers),
    "lightning": Framework("lightning", "lightning_job.py", 4, lightning, lightning_left_out),
    "torchtitan": Framework("torchtitan", "torchtitan_job.py", 1, torchtitan),
}


def configuration(seed: int, index: int) -> tuple[str, Job]:
    dice = Dice(f"{seed}/{index}")
    (name,) = dice.choices(list(FRAMEWORKS), [each.weight for each in FRAMEWORKS.values()])
    while True:
        job = FRAMEWORKS[name].draw(dice)
        if not any(FRAMEWORKS[name].left_out(job).values()):
            return name, job


@cache
def interpreter(environment: str) -> str:
    chosen = os.getenv("SHARDCHECK_TORCH_PYTHON") if environment == "torch" else None
    install = [str(ROOT / "tools/pytorch-env"), environment]
    return chosen or subprocess.check_output(install, text=True).strip()


def command_for(name: str, job: Job) -> list[str]:
    framework = FRAMEWORKS[name]
    options = ["--nproc", str(job.nproc), "--python", interpreter(framework.environment)]
    script = str(SCRIPTS / framework.script)
    return [str(PROGRAM), "torch", "--oracle", *options, script, *job.flags()]


@dataclass
class Outcome:
    index: int
    framework: str
    verdict: str
    seconds: float
    command: str
    report: str  # the end of the output, unless clean


def run(index: int, name: str, command: list[str]) -> Outcome:
    start = time.monotonic()
    verdict, report = "timeout", ""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(subprocess.TimeoutExpired):
        with_json = [*command[:2], "--json", "-", *command[2:]]
        done = subprocess.run(with_json, cwd=folder, capture_output=True, text=True, timeout=600)
        verdict = json.loads(done.stdout)["results"][0]["verdict"] if done.stdout else "error"
        report = "" if verdict == "clean" else done.stderr[-4000:]
    seconds = round(time.monotonic() - start, 1)
    return Outcome(index, name, verdict, seconds, shlex.join(command), report)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, metavar="K", help="start at job K")
    parser.add_argument("--framework", choices=FRAMEWORKS, help="skip the others' jobs")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, metavar="FILE.jsonl", help="a line for each run")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling PyTorch anew triples a run's time
    drawn = ((index, *configuration(args.seed, index)) for index in itertools.count(args.first))
    wanted = (each for each in drawn if args.framework in (None, each[1]))
    runs = [
        (index, name, command_for(name, job))
        for index, name, job in itertools.islice(wanted, args.count)
    ]
    tally: dict[str, Counter[str]] = {name: Counter() for _, name, _ in runs}
    with ThreadPoolExecutor(args.jobs) as pool, Path(args.out or os.devnull).open("w") as out:
        for outcome in pool.map(lambda each: run(*each), runs):
            tally[outcome.framework][outcome.verdict] += 1
            line = f"{outcome.index:4} {outcome.framework:14}{outcome.verdict:13}"
            line += f"{outcome.seconds:6.1f} s"
            print(line if outcome.verdict == "clean" else f"{line}  {outcome.command}", flush=True)
            print(json.dumps(asdict(outcome)), file=out, flush=True)
    total = sum(tally.values(), Counter[str]())
    for name, counts in {**tally, "all": total}.items():
        print(f"{name}:", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return int(total["clean"] < len(runs))


if __name__ == "__main__":
    sys.exit(main())
