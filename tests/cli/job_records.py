"""A small model of a real job, which leaves Flight Recorder dumps and NCCL logs behind."""

import json
import pickle
from collections import Counter
from dataclasses import dataclass, replace

NCCL_TYPES = {"Half": 6, "Float": 7, "BFloat16": 9}
TRANSFERS = ("send", "recv")


@dataclass(frozen=True)
class Call:
    op: str
    group: str
    count: int = 1
    line: int = 0
    dtype: str = "Float"
    peer: int = 0  # a global rank


class Job:
    """`groups` maps names to ranks, and `programs` lists the calls of each rank."""

    def __init__(self, groups, programs):
        self.groups = groups
        self.programs = programs
        self.ranks = range(len(programs))

    def group_of(self, rank, kind):
        return next(n for n, r in self.groups.items() if n.startswith(kind) and rank in r)

    def index(self, rank, line, turn):
        return [i for i, call in enumerate(self.programs[rank]) if call.line == line][turn]

    def change(self, rank, line, turn, **fields):
        index = self.index(rank, line, turn)
        self.programs[rank][index] = replace(self.programs[rank][index], **fields)

    def run(self, ahead=0, stops=None):
        """Each host queues `ahead` calls past the one that blocks, and `stops[rank]` at most."""
        limits = [(stops or {}).get(rank, len(self.programs[rank])) for rank in self.ranks]
        self.done = [0 for _ in self.ranks]
        moved = True
        while moved:
            moved = False
            for rank in self.ranks:
                while members := self._ready(rank, limits):
                    moved = True
                    for member in members:
                        self.done[member] += 1
        self.queued = [min(self.done[rank] + 1 + ahead, limits[rank]) for rank in self.ranks]
        return self

    def _ready(self, rank, limits):
        def current(member):
            index = self.done[member]
            return self.programs[member][index] if index < limits[member] else None

        if not (call := current(rank)):
            return None
        if call.op in TRANSFERS:
            opposite = replace(call, op=TRANSFERS[call.op == "send"], peer=rank, line=0)
            other = current(call.peer)
            return [rank, call.peer] if other and replace(other, line=0) == opposite else None
        members = self.groups[call.group]
        same = replace(call, line=0)
        meets = all(current(m) and replace(current(m), line=0) == same for m in members)
        return members if meets else None

    def dump(self, rank, backend="nccl", ring=2000, active_only=False, frames=True):
        own = [name for name, ranks in self.groups.items() if rank in ranks]
        numbers = {name: str(number) for number, name in enumerate(self.groups)}
        collectives, transfers, status, entries = Counter(), Counter(), {}, []
        for index, call in enumerate(self.programs[rank][: self.queued[rank]]):
            counter = transfers if call.op in TRANSFERS else collectives
            counter[call.group] += 1
            done = index < self.done[rank]
            state = status.setdefault(str(own.index(call.group)), {LAST_COMPLETED: -1})
            state[LAST_ENQUEUED] = counter[call.group]
            if done:
                state[LAST_COMPLETED] = counter[call.group]
            if (done and active_only) or (backend == "gloo" and call.op in TRANSFERS):
                continue
            entry = self._entry(rank, call, backend, done, frames) | {
                "record_id": index if active_only else len(entries),
                "pg_id": own.index(call.group),
                "process_group": (numbers[call.group], description(call.group)),
                "collective_seq_id": collectives[call.group],
                "p2p_seq_id": transfers[call.group],
                "op_id": collectives[call.group] + transfers[call.group],
            }
            entries.append(entry)
        config = {
            numbers[name]: {"desc": description(name), "ranks": str(self.groups[name])}
            for name in own
            if str(own.index(name)) in status
        }
        if backend == "gloo":
            config = {"": {"name": "", "desc": "", "ranks": "[]"}}
        return {
            "version": "2.10",
            "pg_config": config,
            "pg_status": status,
            "entries": entries[-ring:],
        }

    def _entry(self, rank, call, backend, done, frames):
        name = call.op
        if call.op in TRANSFERS:
            members = self.groups[call.group]
            arrow = "->" if call.op == "send" else "<-"
            name += f" {members.index(rank)}{arrow}{members.index(call.peer)}"
        stack = [
            {"name": call.op, "filename": "/env/torch/distributed/distributed_c10d.py", "line": 9},
            {"name": "step", "filename": "train.py", "line": call.line},
        ]
        return {
            "profiling_name": f"{backend}:{name}",
            "input_sizes": [[call.count]],
            "output_sizes": [[call.count]],
            "input_dtypes": [call.dtype],
            "state": "completed" if done and backend == "nccl" else "scheduled",
            "retired": done,
            "is_p2p": call.op in TRANSFERS,
        } | ({"frames": stack} if frames else {})

    def log(self, rank, split=False):
        """NCCL's lines. With `split`, groups come from ncclCommSplit."""
        own = [name for name, ranks in self.groups.items() if rank in ranks]
        address = {name: hex(0x5500 + 16 * rank + index) for index, name in enumerate(own)}
        lines = ["NCCL version 2.28.9+cuda12.8"]
        for number, (name, members) in enumerate(self.groups.items()):
            if name not in own:
                continue
            identity = f"commId {0xABC000 + number:#x}"
            if split and number > 0:
                identity = f"parent {address['world']} splitCount {number} color {members[0]} key 0"
            lines += [
                f"ncclCommInitRankConfig comm {address[name]} rank {members.index(rank)} nranks "
                f"{len(members)} cudaDev {rank % 4} busId 1a000 {identity} - Init {stage}"
                for stage in ("START", "COMPLETE")
            ]
        for call in self.programs[rank][: self.queued[rank]]:
            members = self.groups[call.group]
            lines.append(
                f"{call.op.title().replace('_', '')}: opCount 0 sendbuff 0x7f00 recvbuff (nil) "
                f"count {call.count} datatype {NCCL_TYPES[call.dtype]} op 0 "
                f"root {members.index(call.peer) if call.op in TRANSFERS else 0} "
                f"comm {address[call.group]} [nranks={len(members)}] stream 0x99"
            )
        speaker = f"node{rank // 4}:{700 + rank}:{800 + rank} [{rank % 4}] NCCL INFO "
        return [speaker + line + "\n" for line in lines]

    def write(self, folder, form, without=(), **options):
        """`form` is pickle, json or log."""
        folder.mkdir(parents=True, exist_ok=True)
        for rank in set(self.ranks) - set(without):
            if form == "log":
                (folder / f"nccl.{700 + rank}.log").write_text("".join(self.log(rank, **options)))
            elif form == "json":
                (folder / f"rank_{rank}.json").write_text(json.dumps(self.dump(rank, **options)))
            else:
                (folder / f"rank_{rank}").write_bytes(pickle.dumps(self.dump(rank, **options), 2))
        return folder


LAST_ENQUEUED = "last_enqueued_collective"
LAST_COMPLETED = "last_completed_collective"

# The source lines of `training`.
RECEIVE, LAYER, SEND, GRADIENTS, NORM, LOSS = 10, 11, 12, 20, 21, 22


def description(group):
    return "default_pg" if group == "world" else group.rstrip("0123456789")


def training(steps=6, dp=2, tp=2, pp=2, transfers=False, order=None):
    """A hybrid job whose stages differ in length. `order` renumbers the ranks."""
    order = order or list(range(dp * tp * pp))
    places = [(p, d, t) for p in range(pp) for d in range(dp) for t in range(tp)]
    rank_at = dict(zip(places, order, strict=True))
    groups = {"world": sorted(order)}
    for axis, kind in enumerate(("pp", "dp", "tp")):
        lines = {}
        for place, rank in rank_at.items():
            lines.setdefault(place[:axis] + place[axis + 1 :], []).append(rank)
        groups |= {f"{kind}{i}": sorted(ranks) for i, ranks in enumerate(lines.values())}
    job = Job(groups, [[] for _ in order])
    for (p, d, t), rank in rank_at.items():
        on = {kind: job.group_of(rank, kind) for kind in ("pp", "dp", "tp")}
        step = [Call("all_reduce", on["tp"], 32, LAYER)] * (2 + p)
        if transfers and p > 0:
            step.insert(0, Call("recv", on["pp"], 16, RECEIVE, peer=rank_at[p - 1, d, t]))
        if transfers and p < pp - 1:
            step.append(Call("send", on["pp"], 16, SEND, peer=rank_at[p + 1, d, t]))
        step += [
            Call("all_reduce", on["dp"], 64, GRADIENTS),
            Call("all_reduce", on["pp"], 1, NORM),
            Call("all_reduce", "world", 1, LOSS),
        ]
        job.programs[rank] = [call for call in step if len(groups[call.group]) > 1] * steps
    return job


def watchdog(rank, enqueued, completed, operation=None, count=8):
    """What PyTorch prints about the default group, after a timeout in `operation` or another's."""
    prefix = f"[rank{rank}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:1] "
    tag = f"{prefix}[PG ID 0 PG GUID 0(default_pg) Rank {rank}] "
    if not operation:
        return (
            f"{tag}Received a dump signal due to a collective timeout. Last enqueued NCCL work: "
            f"{enqueued}, last completed NCCL work: {completed}.\n"
        )
    return (
        f"{prefix}[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum="
        f"{completed + 1}, OpType={operation}, NumelIn={count}, NumelOut={count}, Timeout(ms)="
        f"600000) ran for 600012 milliseconds before timing out.\n"
        f"{tag} failure detected by watchdog at work sequence id: {completed + 1} PG status: "
        f"last enqueued work: {enqueued}, last completed work: {completed}\n"
    )
