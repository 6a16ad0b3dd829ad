"""Every private part of PyTorch that shardcheck touches. No other module may name one.

Importing this module looks each part up, so a release that lacks one is refused before the ranks
start, and not taken for a bug of the script.
"""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import _composable_state
from torch.distributed import distributed_c10d as c10d
from torch.jit import _builtins
from torch.utils import _device, _python_dispatch, _pytree
from torch.utils.data import dataloader

DYNAMO = "torch._dynamo"  # slow to import
SYMMETRIC_MEMORY = "torch.distributed._symmetric_memory"


def _require(owner: object, names: str) -> None:
    """For the parts that are looked up anew at each use."""
    operator.attrgetter(*names.split())(owner)


# Tensors and modules
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only
LOCAL_TENSOR = "_local_tensor"  # of a DTensor
WRAPPERS = {  # and where each keeps the module that it wraps
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "OptimizedModule": "_orig_mod",
}
HOOK_TABLES = """_forward_hooks _forward_pre_hooks _backward_hooks _backward_pre_hooks
    _state_dict_hooks _state_dict_pre_hooks _load_state_dict_pre_hooks
    _load_state_dict_post_hooks""".split()  # noqa: SIM905
ComposableState = _composable_state._State
_require(torch.UntypedStorage, "_cdata")
_require(torch.nn.Module(), " ".join(["_modules", "_parameters", *HOOK_TABLES]))


def children_of(module: torch.nn.Module) -> dict[str, torch.nn.Module | None]:
    return module._modules


def parameters_of(module: torch.nn.Module) -> dict[str, torch.nn.Parameter | None]:
    return module._parameters


def cache_storage_types() -> None:
    """Their tables are made on first use, from the types' names."""
    torch.storage._dtype_to_storage_type_map()
    torch.storage._storage_type_to_dtype_map()


def is_tracing() -> bool:
    tracer = sys.modules.get("torch.fx._symbolic_trace")
    by_fx = getattr(tracer, "_is_fx_tracing_flag", False)
    return bool(by_fx or torch.jit.is_tracing() or torch.compiler.is_compiling())


def id_of_storage(storage: torch.UntypedStorage) -> int:
    return int(storage._cdata)


def storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def count_owners(tensor: Tensor) -> int:
    """The tensors that share its memory, itself too."""
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) - 1


def waited(tensor: Tensor) -> Tensor:
    """The result of a functional collective as a plain tensor, or else `tensor` itself."""
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor


def is_pending(tensor: Tensor) -> bool:
    local = getattr(tensor, LOCAL_TENSOR, tensor)
    return hasattr(local, "trigger_wait") and not getattr(local, "completed", False)


def require_dtensor() -> None:
    """Looks up the parts of DTensor, which is slow to import and which few scripts need."""
    from torch.distributed.tensor import DTensor

    _require(DTensor, LOCAL_TENSOR)


# Devices
DeviceContext = _device.DeviceContext
device_constructors = _device._device_constructors
find_jit_builtin: Callable[[object], str | None] = _builtins._find_builtin
register_jit_builtin = _builtins._register_builtin
_require(torch._C, "_len_torch_function_stack _get_function_stack_at")
CUDA_MEMORY_HISTORY = "_record_memory_history _dump_snapshot"
CUDA_LAZY_INIT, CUDA_LAZY_CALL = "_lazy_init", "_lazy_call"
DDP_BATCH_NORM_CHECK = "_passing_sync_batchnorm_handle"
FSDP_FLAT = "torch.distributed.fsdp._flat_param"
FSDP_SET_UP = "torch.distributed.fsdp._init_utils"
FSDP_DEVICE_CHECK = "_check_module_states_for_sync_module_states"
FSDP_COMPUTE_DEVICE = "_get_compute_device"
FSDP_RECORD_STREAM = "_no_dispatch_record_stream"
FSDP2_DEVICE, FSDP2_MOVER = "_get_device_from_mesh", "_move_states_to_device"


def default_device() -> torch.device | None:
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    contexts = [mode for mode in modes if isinstance(mode, DeviceContext)]
    return contexts[-1].device if contexts else None


# Autograd and futures
Future = torch._C.Future
current_autograd_node = torch._C._current_autograd_node
BACKWARD_OF_PRODUCTS = ("MmBackward0", "AddmmBackward0")
current_graph_task_id = torch._C._current_graph_task_id
queue_autograd_callback = torch.autograd.Variable._execution_engine.queue_callback
next_sequence_number = torch._C._autograd._get_sequence_nr


def sequence_number(node: torch.autograd.graph.Node) -> int:
    return node._sequence_nr()


# Training
TOTAL_NORM, CLIP_BY_NORM = "_get_total_norm", "_clip_grads_with_norm_"  # patched
LoaderIterator, NEXT_INDICES = dataloader._BaseDataLoaderIter, "_next_index"
_require(torch.nn.utils.clip_grad, f"{TOTAL_NORM} {CLIP_BY_NORM}")
_require(LoaderIterator, NEXT_INDICES)
FSDP1 = "torch.distributed.fsdp.fully_sharded_data_parallel"
PIPELINE_STAGE_BASE = "_PipelineStageBase"
CONTEXT_PARALLEL = "torch.distributed.tensor.experimental._attention"


def microbatches(schedule: Any) -> int:
    return int(schedule._n_microbatches)


pin_batch: Callable[[object], object] = dataloader._utils.pin_memory.pin_memory


def batches_given(iterator: Any) -> int:
    return int(iterator._num_yielded)


def collated(iterator: Any, indices: list[int]) -> object:
    """The batch that its loader makes of these samples."""
    fetcher = torch.utils.data._utils.fetch._MapDatasetFetcher
    return fetcher(iterator._dataset, True, iterator._collate_fn, False).fetch(indices)


def loader_parts(iterator: Any) -> tuple[object, object]:
    """Its dataset, and its sampler of batches."""
    return iterator._dataset, iterator._index_sampler


# The dispatcher
NO_DISPATCH = Tensor.__torch_dispatch__
COPIES = ("clone", "_to_copy", "_pin_memory")
GROUPED_PRODUCT = torch.ops.aten._grouped_mm.default
KERNELS_OF_LAYERS = torch._VF
INNER_DRAWS = ("_standard_gamma", "_sample_dirichlet")  # of torch.distributions
COPY_EACH, NORM_OF_EACH = "_foreach_copy_", "_foreach_norm"
REARRANGEMENTS = frozenset(
    """cat stack constant_pad_nd index index_select gather repeat flip roll split_with_sizes_copy
    _chunk_cat""".split()  # noqa: SIM905
)
DispatchMode = _python_dispatch.TorchDispatchMode
Operator = torch._ops.OpOverload
OPERATOR_FILE = torch._ops.__file__
unobserved = torch._C._DisableTorchDispatch  # hides operations from every mode, ours or a script's
without_subclass_functions = torch._C.DisableTorchFunctionSubclass
push_dispatch_mode = torch._C._push_on_torch_dispatch_stack
pop_dispatch_mode = torch._C._pop_torch_dispatch_stack
FUNCTIONAL_COLLECTIVES = "_c10d_functional"  # the namespace of their operators
TENSORS_WITHOUT_DATA = frozenset({"FakeTensor", "FunctionalTensor"})
SHAPE_ONLY_OPS = ("_unsafe_view", "_has_compatible_shallow_copy_type", "_has_same_storage_numel")
ZEROS_LIKE_FOR_FORWARD_AD = "_new_zeros_with_same_feature_meta"
_require(torch.ops.aten.add.Tensor, "_schema")


def arguments_of(op: Operator) -> list[torch.Argument]:
    """A higher-order operator declares none."""
    return op._schema.arguments if hasattr(op, "_schema") else []


@functools.cache
def written_arguments(op: Operator) -> frozenset[int | str]:
    """By position and by name."""
    written = set[int | str]()
    for at, argument in enumerate(arguments_of(op)):
        if argument.alias_info and argument.alias_info.is_write:
            written |= {argument.name} if argument.kwarg_only else {at, argument.name}
    return frozenset(written)


def returns_new_tensors(op: Operator) -> bool:
    return any(result.alias_info is None for result in op._schema.returns)


def is_observed() -> bool:
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)


def push_dispatch_mode_beneath(mode: DispatchMode) -> None:
    above = [pop_dispatch_mode(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    for each in (mode, *reversed(above)):
        push_dispatch_mode(each)


def remove_dispatch_mode(mode: DispatchMode) -> None:
    modes = [pop_dispatch_mode(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    for each in reversed(modes):
        if each is not mode:
            push_dispatch_mode(each)


def drop_dispatch_modes() -> None:
    while torch._C._len_torch_dispatch_stack():
        pop_dispatch_mode(None)


# Process groups
GROUP_MAKER, GROUP_RANK_FINDER = "_new_process_group_helper", "_canonicalize_group_rank"  # patched
default_group = c10d._get_default_group
find_group = c10d._find_pg_by_ranks_and_tag
check_p2p_ops = c10d._check_p2p_op_list
_require(c10d, f"{GROUP_MAKER} {GROUP_RANK_FINDER} _register_process_group")
_require(c10d._world, "pg_map pg_names pg_backend_config pg_to_tag tags_to_pg")
_require(dist.ProcessGroup, "_start_coalescing _end_coalescing _device_types _get_backend")


JOIN_WORK_SETTER = "_set_forward_pass_work_handle"  # of DDP's reducer; patched
work_from_future = torch._C._distributed_c10d._create_work_from_future  # type: ignore[attr-defined]


def supply_tensor_hash(function: Callable[[list[Tensor]], int]) -> None:
    """Only a build with NCCL has one, for its debug log."""
    vars(torch._C._distributed_c10d)["_hash_tensors"] = function


def with_private_methods(group: type) -> type:
    """Gives our methods the names that PyTorch calls them by."""
    for theirs, ours in {
        "_start_coalescing": "start_batch",
        "_end_coalescing": "end_batch",
        "_device_types": "backend_devices",
        "_get_backend": "backend_on",
        "_allgather_base": "all_gather_single",  # these two in older releases
        "_reduce_scatter_base": "reduce_scatter_single",
    }.items():
        setattr(group, theirs, getattr(group, ours))
    return group


def register_group(
    group: dist.ProcessGroup,
    name: "c10d.GroupName",
    backend: dist.Backend,
    store: dist.Store,
    tag: str | None,
) -> None:
    """Enters the group in the tables of torch.distributed."""
    world = c10d._world
    world.pg_map[group] = (backend, store)
    world.pg_names[group] = name
    world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
    c10d._register_process_group(name, group)
    world.pg_to_tag[group] = f"user:{tag}" if tag else f"ptd:{name}"
    for key in [world.pg_to_tag[group]] + ([] if tag else [""]):
        world.tags_to_pg.setdefault(key, []).append(group)


def store_of(group: dist.ProcessGroup) -> dist.Store:
    return c10d._world.pg_map[group][1]


# Real process groups
COLLECTIVE_OPERATORS = {  # of the namespace c10d, and the method of our group for each
    **{f"{name}_": name for name in "allreduce allreduce_coalesced reduce broadcast".split()},  # noqa: SIM905
    **{f"{name}_": name for name in "allgather allgather_coalesced reduce_scatter".split()},  # noqa: SIM905
    **{f"{name}_": name for name in "alltoall gather scatter recv".split()},  # noqa: SIM905
    **dict.fromkeys(("barrier", "monitored_barrier_"), "barrier"),
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "alltoall_base_": "all_to_all_single",
    "gather_into_tensor_": "gather_single",
    "send": "send",
}
GATHER_INTO_ONE = ("all_gather_single", "_allgather_base")
REDUCE_FROM_ONE = ("reduce_scatter_single", "_reduce_scatter_base")
GROUP_METHODS = {  # that return a work, under the names of every release
    *COLLECTIVE_OPERATORS.values(),
    *GATHER_INTO_ONE,
    *REDUCE_FROM_ONE,
    *"""allgather_into_tensor_coalesced reduce_scatter_tensor_coalesced alltoall_base
    gather_into_tensor""".split(),  # noqa: SIM905
}
START_BATCH, END_BATCH = "_start_coalescing", "_end_coalescing"
_require(dist.Work, "_source_rank")
_BELOW_SELECTION = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


def see_before_backend(
    library: torch.library.Library,
    op: Operator,
    see: Callable[[tuple[Any, ...], Callable[[], Any]], Any],
) -> None:
    """Makes `op(*args)` call `see(args, run)`, after subclasses, modes and autograd."""

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return see(args, lambda: op.redispatch(keys & _BELOW_SELECTION, *args, **kwargs))

    library.impl(op, kernel, "BackendSelect", with_keyset=True)


def source_of(work: dist.Work) -> int:
    return work._source_rank()


def is_registered(group: dist.ProcessGroup) -> bool:
    return group in c10d._world.pg_group_ranks


def gloo_group(store: dist.Store, like: dist.ProcessGroup, timeout: Any) -> dist.ProcessGroup:
    """One that PyTorch's own tables know nothing of."""
    group = dist.ProcessGroup(store, like.rank(), like.size())
    backend = dist.ProcessGroupGloo(store, like.rank(), like.size(), timeout)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, backend)
    return group


def rename_backend(group: dist.ProcessGroup, name: str) -> None:
    c10d._world.pg_map[group] = (dist.Backend(name), store_of(group))


# PyTorch's harness for tests
TEST_HELPERS, DISTRIBUTED_TESTS = "torch.testing._internal", "testing/_internal/distributed/"
PROCESS_STARTER, PROCESS_JOINER = "_start_processes", "_join_processes"
EVENT_LISTENER = "_event_listener"


def test_rank(case: Any, pipe: object) -> Callable[[int], object]:
    """What a MultiProcessTestCase would run in each process, given its rank."""
    test = case._current_test_name(), case.file_name, pipe
    is_fake = getattr(case, "fake_pg", False)
    return functools.partial(_run_test_rank, type(case), test, is_fake)


def _run_test_rank(test_class: Any, test: tuple[object, ...], is_fake: bool, rank: int) -> None:
    test_class._run(rank, *test, fake_pg=is_fake)


def skip_reasons() -> dict[object, str]:
    """By a rank's exit status."""
    skips = sys.modules[f"{TEST_HELPERS}.common_distributed"].TEST_SKIPS
    return {skip.exit_code: skip.message for skip in skips.values()}


def see_no_gpu() -> None:
    """CUDA reads CUDA_VISIBLE_DEVICES once, and PyTorch's own count whenever it is asked."""
    torch.cuda.is_available()
    torch.cuda._device_count_nvml = lambda: 0


def groups_in_use() -> list[dist.ProcessGroup]:
    return list(c10d._world.pg_map)
