"""For a script that says itself what to compare, with shardcheck.shard."""

import math

from torch import Tensor

from ..._comm.wire import Header
from ..run import Run, Sharded
from ..tensors import magnitude, roundoff
from . import tolerances
from .checker import Checker, Claim, DepartureError
from .rerun_comparison import RERUN


def check_declared(ranks: Run, single: Run, checker: Checker, steps: dict[int, Header]) -> str:
    """Returns what was left out, if anything was. Fills in the `steps` of the result."""
    declared, types = ranks.declarations(), ranks.types | single.types
    latest: dict[str, Tensor] = {}
    for name, step, shard, site in single.summaries[0].declared:
        expected = ranks.spool.get(shard.values).view(shard.shape)
        shards = declared.pop((name, step), None)
        found = ranks.join(shards) if shards else Sharded(shard.shape, [])
        if not math.prod(shard.shape):
            continue
        slack = tolerances.without_replay(magnitude(expected), 0, roundoff(*types, expected.dtype))
        if name.startswith(("param", "state")):
            slack = tolerances.for_few_operations(magnitude(expected), expected.dtype)
        claim = Claim(name, step, found, expected, slack, site, previous=latest.get(name))
        if step == 0 and math.prod(found.shape) == expected.numel():
            claim = Claim(name, step, found, site=site, sameness="start")
        if step and name in ("loss", "grad_norm") and found.held:
            pair = float(expected.flatten()[0]), float(found.held[0].values[0])
            if math.isfinite(sum(pair)):
                steps.setdefault(step, {"step": step})[name] = {
                    "oracle": pair[0],
                    "actual": pair[1],
                }
        if step:
            steps.setdefault(step, {"step": step})
        if not checker.holds(claim, RERUN):
            raise DepartureError("declared", step, [claim])
        latest[name] = found.whole()
    for name, step in declared:
        return f"{name} of step {step} was not compared: the single process never produced it"
    return ""
