"""Only _compat.py may name a private part of PyTorch.

A syntax tree does not say what is a tensor, so every name that starts with an underscore counts as
PyTorch's unless it is seen to be ours or is listed here as Python's or a framework's.
"""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "python/shardcheck"
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "_compat.py"})

PRIVATE = re.compile(r"(?<!\w)_[A-Za-z]\w*")
OF_PYTHON_AND_TQDM = {
    *("_getframe", "_current_frames", "_run_exitfuncs", "_run_module_as_main", "_exit", "_make"),
    *("_bootstrap_inner", "_wait_for_tstate_lock", "_waiters", "_worker", "_python_exit"),
    *("_monitor", "_thread", "_count", "_DummyThread", "_clear", "_registry", "_children"),
    *("_exit_function", "_finalizer_registry", "_run_after_forkers", "_fields"),
}
OF_PYTEST = {"_pytest", "_tw", "_file", "_setupstate"}
OF_FRAMEWORKS = {  # which adapters name
    *("_clip_grad_norm", "_take_model_step", "_layer_specs", "_strategy", "_sanitize_gpu_ids"),
    *("_SubprocessScriptLauncher", "_MultiProcessingLauncher", "_setup_model", "_dist_run"),
    *("_dist_destroy", "_launch_daemonic_procs", "_launch_non_daemonic_procs", "_init_pynvml"),
}


def nodes(tree, *kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def own_members(tree):
    """Fields that are set on self, and methods that are used. An unused method is an override."""
    attributes = nodes(tree, ast.Attribute)
    on_self = [a for a in attributes if ast.unparse(a.value) == "self"]
    fields = {a.attr for a in on_self if isinstance(a.ctx, ast.Store)}
    return fields | ({f.name for f in nodes(tree, ast.FunctionDef)} & {a.attr for a in attributes})


OF_OUR_CLASSES = set().union(*(own_members(ast.parse(file.read_text())) for file in MODULES))


def foreign_names(tree):
    """Yields each node that may name something outside the package, with its text."""
    own = own_members(tree)
    imported = {a.asname or a.name.split(".")[0] for a in nodes(tree, ast.alias)}
    docstrings = {statement.value for statement in nodes(tree, ast.Expr)}
    for node in nodes(tree, ast.Import, ast.ImportFrom):
        if not getattr(node, "level", 0):
            yield from ((node, f"{getattr(node, 'module', '')} {a.name}") for a in node.names)
    for node in nodes(tree, ast.Attribute):
        root = ast.unparse(node.value).split(".")[0]
        known = OF_OUR_CLASSES if root == "self" else () if root in imported else own
        if root != "shardcheck" and node.attr not in known:
            yield node, node.attr
    for node in nodes(tree, ast.Constant):
        if isinstance(node.value, str) and node not in docstrings:
            yield node, re.sub(r"shardcheck[\w.]*", "", node.value)
    for member in (member for each in nodes(tree, ast.ClassDef) for member in each.body):
        targets = map(ast.unparse, getattr(member, "targets", ()))
        yield from ((member, n) for n in (getattr(member, "name", ""), *targets) if n not in own)


def private_names(source):
    return sorted(
        (node.lineno, name)
        for node, text in foreign_names(ast.parse(source))
        for name in PRIVATE.findall(text)
        if name not in OF_PYTHON_AND_TQDM | OF_PYTEST | OF_FRAMEWORKS
    )


def test_no_other_module_names_a_private_part_of_pytorch():
    found = [
        f"{file.relative_to(PACKAGE)}:{line}: {name}"
        for file in MODULES
        for line, name in private_names(file.read_text())
    ]
    assert MODULES
    assert not found, "reach these through _compat.py"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import torch._dynamo", "_dynamo"),
        ("from torch.utils._pytree import tree_leaves", "_pytree"),
        ("from torch.jit import _builtins as builtins", "_builtins"),
        ("importlib.import_module('torch._dynamo')", "_dynamo"),
        ("torch._C.Future", "_C"),
        ("tensor.untyped_storage()._cdata", "_cdata"),
        ("getattr(tensor, '_local_tensor', tensor)", "_local_tensor"),
        ("c10d._new_process_group_helper = ours", "_new_process_group_helper"),
        ("wrap(c10d, '_canonicalize_group_rank', ours)", "_canonicalize_group_rank"),
        ("class Group(Base):\n def _get_backend(self): ...", "_get_backend"),
        ("class Group(Base):\n _allgather_base = gather", "_allgather_base"),
        ("class Group(Base):\n def f(self): self._set_group_name('a')", "_set_group_name"),
        ("import c10d\nclass A:\n def f(self): self._world = c10d._world", "_world"),
    ],
)
def test_each_way_to_touch_one_is_seen(source, name):
    assert name in [found for _, found in private_names(source)]
