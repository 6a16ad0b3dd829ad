"""The models that a process trains, and the names of their tensors."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from .. import plain
from ..journal import Key, ModelFacts, Shape
from ..tensors import box_indices, is_dtensor, local_part
from .provenance import Origin, Provenance

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass
class Pipeline:
    """For a framework that runs a part of one model on each stage."""

    position: Callable[[], tuple[int, bool, bool]]  # of a call: its replica, is first, is last
    internal: tuple[str, ...] = ()  # keyword arguments that the framework adds


@dataclass
class Whole:
    """For a model that is born in parts."""

    build: Callable[[Module], Module]  # from the plain part, once the script has ended
    rename: Callable[[str], str] = str  # a path in the part, as the whole has it
    # Of the parameters that are cut: the whole's shape, and each element's index in it.
    cuts: dict[str, tuple[Shape, Tensor]] = field(default_factory=dict)
    continues: bool = False  # the model that was handed over last


class Model:
    def __init__(self, number: int, root: Module, part: Module, copies: dict[int, Any]) -> None:
        self.number = number
        self.root = root
        self.part = part  # the plain copy of `root`
        self.copies = copies
        self.facts = ModelFacts(number, is_owned=False)
        self.whole = Whole(lambda part: part)
        self.pipeline: Pipeline | None = None
        self.was_found = False  # by a call of it, and not handed over
        self.obstacle = ""
        self.names: dict[str, str] = {}  # by path; tied parameters have one name
        self.shapes: dict[str, Shape] = {}  # by name
        self.own_names: dict[str, list[str]] = {}  # each module's parameters, by its path

    def key(self, path: str) -> Key | None:
        return (self.number, self.names[path]) if path in self.names else None


class Models:
    def __init__(self, provenance: Provenance) -> None:
        self.all: list[Model] = []
        self.holders: set[type] = set()  # modules of which only the parts' calls are replayed
        self.used: set[int] = set()
        self.traced_stages: dict[int, Module] = {}  # plain copies, of the other ranks' too
        self._provenance = provenance
        self._members = WeakIdKeyDictionary()  # a module's model and path
        self._keys = WeakIdKeyDictionary()  # of parameters
        self._sources: dict[int, tuple[Shape, Origin | None, Tensor | None]] = {}  # by plain copy
        # The tensor that an origin is, and its elements' indices there if it is only a part.
        self.targets: dict[Origin, tuple[Key, Tensor | None]] = {}

    def adopt(self, root: Module, whole: Whole | None = None) -> Model:
        """Makes `root` a model, together with any that it contains."""
        root = plain.unwrapped(root)
        if (member := self._members.get(root)) and member[0].root is root:
            if whole is None or member[0].number in self.used:
                return member[0]  # type: ignore[no-any-return]
            self._forget(member[0])
        inside = {id(module) for module in root.modules()}
        parts = [model for model in self.all if id(model.root) in inside]
        known = {key: copy for model in parts for key, copy in model.copies.items()}
        model = Model(len(self.all), root, *plain.plain_copy(root, known))
        if whole is not None:
            model.whole = whole
            model.facts.family = self.all[-1].facts.family if whole.continues else model.number
        if any(isinstance(m, _BATCH_NORMS) for m in root.modules()):
            model.facts.couples_samples = "BatchNorm"
        self.all.append(model)
        self._name_parameters(model, {id(p) for each in parts for p in each.part.parameters()})
        self.refresh(model)
        return model

    def _forget(self, model: Model) -> None:
        """A library took it first, and has now handed it on to a framework that knows more."""
        self.targets = {o: t for o, t in self.targets.items() if t[0][0] != model.number}
        model.root = Module()

    def find(self, module: Module) -> tuple[Model, str] | None:
        """The model and path of a module that is called; None for a wrapper."""
        if module not in self._members:
            for model in self.all:
                self.refresh(model)
        if module not in self._members and self._is_new(module):
            root = self._root_of(module)
            if not any(map(nn.parameter.is_lazy, root.parameters())):  # or this call makes them
                self.adopt(root).was_found = True
        return self.member(module)

    def forget_found(self) -> bool:
        """Does nothing, and says so, unless there are models and none was handed over."""
        if not self.all or not all(model.was_found for model in self.all):
            return False
        for table in (self.all, self.used, self.targets, self._members, self._keys, self._sources):
            table.clear()
        self._provenance.changes += 1
        return True

    def member(self, module: Module) -> tuple[Model, str] | None:
        found: tuple[Model, str] | None = self._members.get(module)
        return found

    def key_of(self, tensor: Tensor) -> Key | None:
        found: Key | None = self._keys.get(tensor)
        return found

    def shape(self, key: Key) -> Shape:
        return self.all[key[0]].shapes[key[1]]

    def refresh(self, model: Model) -> None:
        """Frameworks replace modules and parameters."""
        for path, module in reversed(list(plain.walk(model.root))):
            self._members[module] = model, path
        for key, parameter in self.parameters(model):
            self._keys[parameter] = key

    def parameters(self, model: Model) -> Iterator[tuple[Key, Tensor]]:
        return ((key, p) for path, p in plain.parameters(model.root) if (key := model.key(path)))

    def _name_parameters(self, model: Model, earlier: set[int]) -> None:
        for _, parameter in plain.parameters(model.root):
            copy = model.copies.get(id(parameter))
            if copy is not None and id(copy) not in earlier and id(copy) not in self._sources:
                self._sources[id(copy)] = self._source(parameter)
        first_names: dict[int, str] = {}
        for path, copy in plain.parameters(model.part):
            name = model.names[path] = first_names.setdefault(id(copy), model.whole.rename(path))
            if name != model.whole.rename(path):
                model.facts.ties[model.whole.rename(path)] = name
            owner, _, attribute = path.rpartition(".")
            model.own_names.setdefault(owner, []).append(attribute)
            shape, origin, indices = self._sources[id(copy)]
            shape, indices = model.whole.cuts.get(path, (shape, indices))
            model.shapes.setdefault(name, shape)
            if origin is not None:
                self.targets[origin] = (model.number, name), indices

    def _source(self, parameter: Tensor) -> tuple[Shape, Origin | None, Tensor | None]:
        local = local_part(parameter)
        origin = self._provenance.origin_of(local)
        if local.numel() and (origin is None or origin in self.targets):
            origin = self._provenance.number(local)
        if origin is not None:
            self.targets[origin] = (-1, ""), None  # taken, so that a copy gets numbers of its own
        if is_dtensor(parameter):
            return tuple(parameter.shape), origin, box_indices(parameter)
        return tuple(origin.shape if origin and not local.numel() else local.shape), origin, None

    def _is_new(self, module: Module) -> bool:
        trains = any(parameter.requires_grad for parameter in module.parameters())
        return trains and not any(each in self._members for each in module.modules())

    def _root_of(self, module: Module) -> Module:
        """So that names do not depend on which of a model's modules a script calls."""
        modules = [each for each in gc.get_objects() if issubclass(type(each), Module)]
        modules = [each for each in modules if "training" in vars(each)]
        while parents := [m for m in modules if any(child is module for child in m.children())]:
            parent = max(parents, key=lambda each: len(list(each.modules())))
            if not self._is_new(parent) or any(each is parent for each in module.modules()):
                break
            module = parent
        return module
