"""Imports in the fork server what every rank would otherwise spend seconds importing itself."""

import ast
import contextlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .settings import Settings

# Those that start no Python thread on import, and keep no rank that `tell_rank` leaves wrong.
FRAMEWORKS = """accelerate colossalai datasets deepspeed diffusers lightning lightning_fabric
    megatron peft pytorch_lightning timm torch.distributed torchdata torchmetrics torchtitan
    torchvision transformers""".split()  # noqa: SIM905
# Those that do not mind whether a framework is imported before or after them.
_BYSTANDERS = sys.stdlib_module_names | {
    *"""PIL einops huggingface_hub hydra matplotlib numpy omegaconf packaging pandas psutil pytest
    rich safetensors scipy shardcheck sklearn tiktoken tokenizers torch tqdm typing_extensions tyro
    wandb yaml""".split()  # noqa: SIM905
}
_CHANGES_SETTINGS = re.compile(
    r"environ(\[.*\] [+|]?= |\.(?!get\b)| \|=)|del .*environ|(put|unset|dot)env|chdir|"
    r"sys\.(path|modules|meta_path)"
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def will_import_dynamo(settings: Settings) -> bool:
    """A guess. Any optimizer imports it, which takes seconds and 80 MB in each rank that does."""
    if settings.is_module or settings.preload:
        return True
    source = settings.script_path.read_text(errors="replace")
    imported = set(re.findall(r"^\s*(?:import|from)\s+(\w+)", source, re.MULTILINE))
    has_other_code = bool(imported - sys.stdlib_module_names - {"torch", "numpy", "shardcheck"})
    heavy = r"optim\b|\.parallel|fsdp|distributed\.(tensor|pipelining)|checkpoint|compile"
    return has_other_code or re.search(heavy, source) is not None


def import_frameworks(settings: Settings) -> None:
    """Runs the script's imports of frameworks. `sys.path` and `sys.argv` must be the script's."""
    reader = _Reader(Path(sys.path[0]))
    with contextlib.suppress(_OrderMattersError):
        if settings.is_module:
            reader.read_main_module(settings.script)
        else:
            reader.read(settings.script_path, package="")
    # accelerate imports DeepSpeed, if it is installed, as soon as it unwraps a model.
    if "accelerate" in sys.modules and not reader.may_change_settings:
        with contextlib.suppress(_OrderMattersError):
            reader.import_module("deepspeed", [])


def tell_rank(rank: int) -> None:
    """Puts right, in a forked process, what frameworks took to be their own on import."""
    for name in ("lightning_utilities.core.rank_zero", "torchmetrics.utilities.prints"):
        decorator = getattr(sys.modules.get(name), "rank_zero_only", None)
        if decorator is not None and hasattr(decorator, "rank"):
            decorator.rank = rank
    if generator := getattr(sys.modules.get("datasets.fingerprint"), "fingerprint_rng", None):
        generator.seed()


class _OrderMattersError(Exception):
    """What the script imports from here on may depend on what it has done so far."""


class _Reader:
    """Goes through a script in the order that Python would, and runs none of its own code."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: set[Path] = set()
        self.may_change_settings = False  # anywhere in the files that were opened
        self._calls_may_change_settings = False

    def read_main_module(self, name: str) -> None:
        if package := name.rpartition(".")[0]:
            self.import_module(package, [])
        spec = _find(name)
        if spec is not None and spec.submodule_search_locations is not None:
            self.read_main_module(f"{name}.__main__")
        elif spec is not None and spec.origin is not None:
            self.read(Path(spec.origin), package)

    def read(self, file: Path, package: str) -> None:
        if file in self._seen:
            return
        self._seen.add(file)
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError) as error:
            raise _OrderMattersError from error
        self.may_change_settings |= bool(_CHANGES_SETTINGS.search(ast.unparse(tree)))
        for statement in tree.body:
            self._follow(statement, package)

    def _follow(self, statement: ast.stmt, package: str) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                self.import_module(alias.name, [])
        elif isinstance(statement, ast.ImportFrom):
            try:
                name = "." * statement.level + (statement.module or "")
                name = importlib.util.resolve_name(name, package)
            except ImportError as error:
                raise _OrderMattersError from error
            self.import_module(name, [alias.name for alias in statement.names])
        elif isinstance(statement, ast.Try):
            for each in statement.body:
                self._follow(each, package)
            handlers = [each for handler in statement.handlers for each in handler.body]
            for each in (*handlers, *statement.orelse, *statement.finalbody):
                self._pass_over(each)
        elif not (isinstance(statement, ast.If) and "TYPE_CHECKING" in ast.unparse(statement.test)):
            self._pass_over(statement)

    def _pass_over(self, statement: ast.stmt) -> None:
        """Stops at a statement that may do more than give values to the module's own names."""
        if _CHANGES_SETTINGS.search(ast.unparse(statement)):
            self._calls_may_change_settings = True
        for node in _run_at_once(statement):
            if isinstance(node, ast.Attribute | ast.Subscript):
                matters = not isinstance(node.ctx, ast.Load)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or alias.name for alias in node.names]
                matters = any(name.partition(".")[0] not in _BYSTANDERS for name in names)
            elif isinstance(node, ast.Expr):
                matters = not isinstance(node.value, ast.Constant)
            else:
                matters = isinstance(node, ast.Call) and self._calls_may_change_settings
            if matters:
                raise _OrderMattersError

    def import_module(self, name: str, members: list[str]) -> None:
        root = name.partition(".")[0]
        spec = _find(root)
        places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
        is_sibling = any(Path(place).parent == self._folder for place in places)
        if is_sibling and root not in sys.modules:
            parts = name.split(".")
            parents = [".".join(parts[: length + 1]) for length in range(len(parts))]
            for each in map(_find, [*parents, *(f"{name}.{member}" for member in members)]):
                if each is not None and each.origin is not None:
                    self.read(Path(each.origin), each.parent or "")
        elif any(f"{name}.".startswith(f"{framework}.") for framework in FRAMEWORKS):
            _run_import(name, members)
        elif root not in _BYSTANDERS and importlib.util.find_spec(root) is not None:
            raise _OrderMattersError  # some packages patch a framework, and must come before it


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_function = isinstance(node, _FUNCTIONS)
    for child in getattr(node, "decorator_list", ()) if is_function else ast.iter_child_nodes(node):
        yield from _run_at_once(child)


def _find(name: str) -> ModuleSpec | None:
    """Unlike importlib's own search, this does not import the packages above the module."""
    package, _, last = name.rpartition(".")
    if not package:
        return PathFinder.find_spec(name)
    parent = _find(package)
    if parent is None or parent.submodule_search_locations is None:
        return None
    folders = list(parent.submodule_search_locations)
    spec = PathFinder.find_spec(last, folders)
    if spec is not None:
        spec.name = name
        if spec.origin is None:  # a namespace package, which would look itself up anew
            spec.submodule_search_locations = [str(Path(folder, last)) for folder in folders]
    return spec


def _run_import(name: str, members: list[str]) -> None:
    before = set(sys.modules)
    try:
        module = __import__(name, fromlist=members)
        for member in members:
            getattr(module, member, None)  # a lazy module imports it now
    except (Exception, SystemExit) as error:
        # The ranks meet the same error, provided that they begin the failed packages afresh.
        for each in sorted(set(sys.modules) - before):
            if "." in each and each.rpartition(".")[0] not in sys.modules:
                del sys.modules[each]
        if not (isinstance(error, ModuleNotFoundError) and error.name == name.partition(".")[0]):
            raise _OrderMattersError from error
