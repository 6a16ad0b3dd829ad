"""Hands tensors to the value checker. frontends/torch/script_oracle.h is the other end."""

import functools
import math
import socket
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..._comm import wire
from ..._comm.memory import raw_bytes
from ..._comm.wire import Header
from ..run import Held, Sharded


@dataclass
class Claim:
    """What a tensor should be."""

    name: str
    step: int
    tensor: Sharded
    expected: Tensor | None = None  # or else its copies must agree, for the reason `sameness`
    tolerance: float = 0.0
    site: str = ""
    is_local: bool = False  # each holder made it alone, from inputs that are right
    previous: Tensor | None = None  # before this phase changed it
    sameness: str = ""

    @functools.cached_property
    def errors(self) -> list[float] | None:
        """The largest of each shard. None unless the shards make up a tensor like `expected`."""
        expected = self.expected
        if expected is None or expected.numel() != math.prod(self.tensor.shape):
            return None
        return self.tensor.distances(expected) if self.tensor.is_covered() else None

    @property
    def error(self) -> float:
        return math.inf if self.errors is None else max(self.errors, default=0.0)

    def is_close(self) -> bool:
        """Whether the checker is sure to pass it."""
        return self.error <= self.tolerance < math.inf


@dataclass
class Evidence:
    leads: list[Header] = field(default_factory=list)
    replica_of_rank: list[int] = field(default_factory=list)
    terms: list[Tensor] = field(default_factory=list)  # of each replica, then of each microbatch


def lead(kind: str, subject: str = "", site: str = "", **more: object) -> Header:
    return {"kind": kind, "subject": subject, "site": site, **more}


class DepartureError(Exception):
    """The first phase that is wrong, with the tensor to report first."""

    def __init__(
        self,
        part: str,
        step: int,
        claims: Sequence[Claim] = (),
        explain: Callable[[], Evidence] = Evidence,
        fault: Header | None = None,  # where no tensor shows it
    ) -> None:
        self.part, self.step, self.claims = part, step, claims
        self.explain, self.fault = explain, fault


class Program:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def ask(self, kind: str, tensors: Sequence[Tensor] = (), **fields: Any) -> Header:
        dense = [_for_the_wire(tensor) for tensor in tensors]
        arrays = [{"dtype": _WIRE_NAMES[each.dtype], "size": each.numel()} for each in dense]
        header = {"kind": kind, "arrays": arrays, **fields}
        wire.send(self._connection, header, *map(raw_bytes, dense))
        return wire.receive(self._connection)[0]

    def report(self, departure: DepartureError, leads: list[Header]) -> None:
        if departure.fault is not None:
            self.ask("fault", at_step=departure.step, **departure.fault)
        for index, claim in enumerate(departure.claims):
            evidence = departure.explain() if index == 0 else Evidence()
            self.check("report", claim, evidence, leads=evidence.leads + leads)

    def check(
        self, kind: str, claim: Claim, evidence: Evidence | None = None, **more: Any
    ) -> Header:
        arrays: list[Tensor] = []
        known: dict[object, Header] = {}

        def add(tensor: Tensor | None) -> int:
            arrays.extend([] if tensor is None else [tensor])
            return 0 if tensor is None else len(arrays)

        shards = []
        for each in claim.tensor.held:
            if each.key not in known:
                place = {"start": each.place} if isinstance(each.place, int) else {}
                indices = None if isinstance(each.place, int) else each.place
                known[each.key] = {"values": add(each.values), "indices": add(indices), **place}
            shards.append({"rank": each.rank, **known[each.key]})
        whole = claim.tensor if claim.expected is None else claim.expected
        fields = {
            "name": claim.name,
            "at_step": claim.step,
            "shape": claim.tensor.shape,
            "same_shape": claim.tensor.same_shape,
            "expected_shape": tuple(whole.shape),
            "shards": shards,
            "expected": add(claim.expected),
            "tolerance": 0 if math.isnan(claim.tolerance) else min(claim.tolerance, 1e300),
            "site": claim.site,
            "is_local": claim.is_local,
            "sameness": claim.sameness,
        }
        if evidence is not None:
            fields["previous"] = add(claim.previous)
            fields["terms"] = [add(term) for term in evidence.terms]
            fields["replica_of_rank"] = evidence.replica_of_rank
        return self.ask(kind, arrays, **fields, **more)


_WIRE_NAMES = {torch.float64: "fp64", torch.float32: "fp32", torch.int64: "int64"}


def _for_the_wire(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    return (tensor if tensor.dtype in _WIRE_NAMES else tensor.float()).contiguous()


def _condensed(claim: Claim) -> Claim:
    """Each shard's largest error, which is all that a verdict needs, and far less to send."""
    tensor = claim.tensor
    if not math.prod(tensor.shape) or claim.error == math.inf:  # equal infinities agree
        return claim
    errors = torch.tensor(claim.errors, dtype=torch.float64)[:, None]
    held = [Held(each.rank, error) for each, error in zip(tensor.held, errors, strict=True)]
    return replace(claim, tensor=Sharded((1,), held), expected=torch.zeros(1))


class Checker:
    """Keeps count of what passed."""

    def __init__(self, program: Program, counts: bool = True) -> None:
        self._program = program
        self._counts = counts
        self.rows: dict[tuple[str, str], Header] = {}  # by phase and reference

    def holds(self, claim: Claim, reference: str) -> bool:
        if claim.expected is None and claim.tensor.is_covered() and not claim.tensor.spread():
            answer: Header = {"holds": True, "share": 0.0}
        else:
            answer = self._program.check("check", _condensed(claim), counts=self._counts)
        if answer["holds"]:
            self.count(claim.name.partition(".")[0], reference, answer["share"])
        return bool(answer["holds"])

    def count(self, phase: str, reference: str, share: float = 0.0) -> None:
        row: Header = {"phase": phase, "reference": reference, "tensors": 0, "worst_error": 0.0}
        row = self.rows.setdefault((phase, reference), row)
        row["tensors"] += 1
        row["worst_error"] = max(row["worst_error"], share)

    def wrong(self, claims: Iterable[Claim], reference: str) -> list[Claim]:
        return [claim for claim in claims if not self.holds(claim, reference)]

    def require(self, part: str, step: int, claims: Sequence[Claim], reference: str) -> None:
        if wrong := self.wrong(claims, reference):
            raise DepartureError(part, step, wrong)
