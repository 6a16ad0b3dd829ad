"""What the ranks' optimizers were given, against the one process's: weights, and options."""

import collections

import torch

from ..journal import NO_MODEL
from ..run import Run, Sharded
from .checker import Claim, DepartureError, Evidence, lead

_OPTIONS = ("lr", "weight_decay", "momentum", "eps")


def check_optimizers(ranks: Run, single: Run, number: int) -> None:
    """Raises DepartureError."""
    _check_all_are_held(ranks, single, number)
    for option in _OPTIONS:
        _check_option(ranks, single, number, option)


def _check_all_are_held(ranks: Run, single: Run, number: int) -> None:
    """The next step shows whether a weight stood still."""
    updates = [update for _, update in ranks.updates(number)]
    if number == ranks.step_count or any(key[0] == NO_MODEL for u in updates for key in u.before):
        return
    held = ranks.stepped(number, lambda update: update.before).keys()
    after = single.stepped(number, lambda update: update.after)
    before = single.stepped(number, lambda update: update.before)
    now, later = (
        ranks.gather(enumerate(step.working for step in ranks.steps(each)))
        for each in (number, number + 1)
    )
    claims = []
    for name in (name for name in after if name not in held and name in now and name in later):
        old, new = (table[name].whole().to(now[name].dtype) for table in (before, after))
        if later[name].identity == now[name].identity and not new.equal(old):
            site = updates[0].site
            claims.append(Claim(f"param.{name}", number, later[name], new, 0, site, True, old))
    if claims:
        users = sorted({each.rank for each in claims[0].tensor.held})
        text = "one process trains it, but no optimizer holds it"
        leads = [lead("option_differs", text, ranks=users)]
        raise DepartureError("rerun", number, claims, lambda: Evidence([lead("rerun"), *leads]))


def _check_option(ranks: Run, single: Run, number: int, option: str) -> None:
    """It may depend on the world size. But where one process has one value, so must all stages."""
    own, theirs = _values(single, number, option), _values(ranks, number, option)
    in_use = {pair for values in theirs.values() for pair in values.items()}
    first: dict[float, str] = {}  # by the one process's value, and preferably one that has it
    names = [name for name in theirs if name in own]
    for name in sorted(names, key=lambda name: own[name][0] not in theirs[name].values()):
        other = first.setdefault(own[name][0], name)
        expected = next(iter(theirs[other].values()))
        if not any(rank in theirs[other] or (rank, expected) in in_use for rank in theirs[name]):
            break
    else:
        return
    found = Sharded.of({rank: _scalar(value) for rank, value in theirs[name].items()})
    site = next(update.site for rank, update in ranks.updates(number) if rank in theirs[name])
    claim = Claim(f"{option}.{name}", number, found, _scalar(expected), 0, site, True)
    text = f"in one process it has the {option} of {other}, which is {expected:g}"
    leads = [lead("option_differs", text, ranks=sorted(theirs[other]))]
    raise DepartureError("rerun", number, [claim], lambda: Evidence(leads))


def _values(run: Run, number: int, option: str) -> dict[str, dict[int, float]]:
    """By name and rank."""
    values = collections.defaultdict[str, dict[int, float]](dict)
    for rank, update in run.updates(number):
        for key in update.gradients:
            value = update.options.get(key, {}).get(option)
            if isinstance(value, int | float | torch.Tensor) and (name := run.name(rank, key)):
                values[name][rank] = float(value)
    return values


def _scalar(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64)
