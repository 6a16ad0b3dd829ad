"""What one process wrote down: a `Step` for each training step, and a `Summary` at its end."""

import array
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .spool import Blob
from .tensors import long_norm

Shape = tuple[int, ...]
Key = tuple[int, str]  # the process's own number for a model, and a tensor's name in that model
NO_MODEL = -1
Output = tuple[str, int, str]  # a module's path, which of its calls in a pass, and the leaf

_PROBE_SIZE = 256


@dataclass(frozen=True)
class Shard:
    values: Blob
    shape: Shape  # of the whole tensor
    place: int | Blob = 0  # in the flattened whole: of the first element, or of each
    # Of a partial DTensor: which ranks' values make up these elements, and by what reduction.
    partial: tuple[object, str | float] | None = None


Shards = dict[Key, list[Shard]]


@dataclass(frozen=True)
class Probe:
    """A sample of an activation's elements, then the root mean square of them all."""

    shape: Shape
    sample: "array.array[float]"

    @staticmethod
    def of(tensor: Tensor) -> "Probe":
        flat = tensor.detach().reshape(-1)
        rms = long_norm(flat) / max(len(flat), 1) ** 0.5
        sample = flat[:: len(flat) // _PROBE_SIZE | 1].tolist()
        return Probe(tuple(tensor.shape), array.array("d", [*sample, rms]))

    def values(self) -> Tensor:
        return torch.tensor(self.sample, dtype=torch.float64)


@dataclass
class Loss:
    """How much one backward pass should count."""

    site: str
    weight: float = 1.0
    scale: float = 1.0  # the gradient that reached the loss
    tokens: float | None = None  # if the step is to be divided by their sum over all replicas


@dataclass(frozen=True)
class Inflow:
    """A gradient that came from outside the modules, to an output or straight to a parameter."""

    shard: Shard
    parts: int  # how many ranks' values make up the whole
    loss: Loss


@dataclass
class Pass:
    """An outermost call of one of a model's modules."""

    model: int
    path: str
    inputs: bytes = b""  # packed arguments and keyword arguments
    data: dict[str, Blob] = field(default_factory=dict)  # the inputs that need no gradient
    activations: dict[str, Blob] = field(default_factory=dict)  # the others
    outputs: dict[str, Blob] = field(default_factory=dict)  # only identified, not stored
    buffers: dict[str, Blob] = field(default_factory=dict)
    attributes: dict[tuple[str, str], object] = field(default_factory=dict)  # by path and name
    draws: list[Blob] = field(default_factory=list)  # random numbers, in order
    host_draws: list[bytes] = field(default_factory=list)  # those of Python and NumPy, pickled
    choices: list[Blob] = field(default_factory=list)  # the indices from topk and argmax
    probes: dict[Output, Probe] = field(default_factory=dict)  # in order of return
    gradient_probes: dict[Output, Probe] = field(default_factory=dict)
    inflows: list[tuple[Output, Inflow]] = field(default_factory=list)
    stage: int | None = None  # of a pipeline whose stages are models of their own
    position: tuple[int, bool, bool] | None = None  # or else: replica, is first, is last
    obstacle: str = ""  # why it cannot be replayed


@dataclass
class Clip:
    max_norm: float
    norm_type: float
    norm: Shard | None  # as the job took it
    site: str
    before: Shards | None = None  # None if a framework clips out of sight


@dataclass
class Recipe:
    """An optimizer without its tensors."""

    kind: type
    attributes: dict[str, Any]


States = dict[Key, dict[str, object]]  # a list of shards, a number, or None if of unknown layout


@dataclass
class Update:
    """One call of an optimizer's `step`."""

    kind: type  # that the rank stepped with
    recipe: Recipe  # for whole tensors
    site: str
    options: dict[Key, dict[str, Any]] = field(default_factory=dict)  # of each tensor's group
    gradients: Shards = field(default_factory=dict)
    before: Shards = field(default_factory=dict)
    after: Shards = field(default_factory=dict)
    states_before: States = field(default_factory=dict)
    states_after: States = field(default_factory=dict)
    divisor: float = 1.0  # by which the optimizer itself unscales
    was_loaded: bool = False  # since its last step
    communicates: bool = False
    reduces: bool = False  # gradients, as their size shows
    obstacle: str = ""  # why it cannot be repeated


@dataclass
class Reduction:
    op: str
    members: tuple[int, ...]
    site: str
    values: Blob | None  # this rank's input


@dataclass
class Step:
    working: Shards = field(default_factory=dict)  # as the forward pass used them
    spare: Shards = field(default_factory=dict)  # weights of modules that were not called
    frozen: set[Key] = field(default_factory=set)
    passes: list[Pass] = field(default_factory=list)
    direct: list[tuple[Key, Inflow]] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    idle_updates: list[Update] = field(default_factory=list)  # before any forward pass
    buffers: dict[Key, Blob] = field(default_factory=dict)  # at its end
    writers: dict[tuple[str, Key], str] = field(default_factory=dict)  # by phase: the last line
    site: str = ""  # of the last backward pass
    skipped: bool = False
    has_optimizer: bool = False  # whether or not it was stepped
    loss_scale: float | None = None  # for the next step
    edited_at: str = ""  # where the script itself changes gradients
    redrawn_at: str = ""  # where a recomputation drew other random numbers than the first time
    recomputed_draws: int = 0
    obstacle: str = ""  # why it cannot be replayed
    chosen: int = 0  # a checksum of the random numbers that the rerun cannot be given
    is_random: bool = False  # by others, which have no checksum
    was_padded: bool = False  # these two of the rerun: to the longest sample of all the ranks
    has_other_data: bool = False  # than the ranks

    def has_nan(self) -> bool:
        """In a module's output or its gradient, and so before any reduction."""
        tables = (t for each in self.passes for t in (each.probes, each.gradient_probes))
        return any(math.isnan(probe.sample[-1]) for table in tables for probe in table.values())


@dataclass
class ModelFacts:
    family: int  # the first model that is a part of the same whole
    is_owned: bool  # a framework makes its gradients and updates
    couples_samples: str = ""  # the kind of layer by which
    plain: bytes = b""  # packed
    ties: dict[str, str] = field(default_factory=dict)  # a parameter's name, by each further path


@dataclass
class Sampling:
    """One pass over a loader."""

    site: str
    dataset_size: int
    planned: int  # batches
    is_partition: bool  # its sampler means to give each rank a share
    share: tuple[int, int] | None  # of a DistributedSampler: which, and of how many
    batches: list[list[int]] = field(default_factory=list)
    feed: object = None  # the key of its batches


@dataclass
class Summary:
    steps: int = 0  # taken, of which only the first were written down
    models: dict[int, ModelFacts] = field(default_factory=dict)  # in order of first use
    types: set[torch.dtype] = field(default_factory=set)  # that were computed or reduced in
    routing: set[str] = field(default_factory=set)  # to experts: "choice", and by "capacity"
    feeds: dict[object, list[bytes]] = field(default_factory=dict)  # batches and random numbers
    is_a_framework: bool = False  # the script says so, and its own lines then excuse nothing
    was_fed: bool = False  # of the rerun: it took the feeds of several replicas
    samplings: dict[object, Sampling] = field(default_factory=dict)
    declared: list[tuple[str, int, Shard, str]] = field(default_factory=list)  # name, step, site
    declared_steps: int = -1
    declared_batches: list[tuple[int, bytes]] = field(default_factory=list)  # with their dp_rank
    failure: str = ""  # why the journal ends early


def step_file(launch: str, rank: int, number: int) -> str:
    return f"{launch}-{rank}-step-{number}"


def summary_file(launch: str, rank: int) -> str:
    return f"{launch}-{rank}-summary"
