"""Trains with PyTorch's own data, tensor and pipeline parallelism, alone or combined."""

import contextlib
import copy
import os
from functools import partial

import models
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

ONE_STAGE = {"gpipe": pipelining.ScheduleGPipe, "1f1b": pipelining.Schedule1F1B}
TWO_STAGES = {
    "interleaved": pipelining.ScheduleInterleaved1F1B,
    "looped": pipelining.ScheduleLoopedBFS,
    "zero-bubble": pipelining.ScheduleInterleavedZeroBubble,
    "zero-bubble-v": pipelining.ScheduleZBVZeroBubble,
}

parser = models.training_flags(__doc__)
models.add_model_flags(parser)
add = parser.add_argument
add("--dp", choices=["none", "ddp", "zero", "fsdp1", "fsdp2"], default="ddp")
add("--replicas", type=int, default=1, help="HSDP: the copies of each shard")
add("--tp", type=int, default=1)
add("--pp", type=int, default=1)
add("--schedule", choices=[*ONE_STAGE, *TWO_STAGES], default="gpipe")
add("--optimizer", choices=models.OPTIMIZERS, default="adamw")
add("--closure", action="store_true")
add("--no-sync", action="store_true", help="reduces gradients only on the last micro-batch")
add("--autocast", action="store_true", help="under FSDP, in place of its mixed precision")
add("--reduce-fp32", action="store_true", help="FSDP reduces 16-bit gradients in fp32")
add("--keep-gathered", action="store_true", help="FSDP does not reshard after the forward pass")
add("--orig-params", action="store_true", help="FSDP1's use_orig_params")
add("--bucket-view", action="store_true", help="DDP's gradients are views of small buckets")
add("--keep-grads", action="store_true", help="zeroes gradients, and does not set them to None")
add("--growth-interval", type=int, default=2000, help="of the loss scale")
add("--device", choices=["cuda", "cpu"], default="cuda")
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda":
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
dp_size = dist.get_world_size() // (args.pp * args.tp)
sizes = {"pp": args.pp, "replica": args.replicas, "dp": dp_size // args.replicas, "tp": args.tp}
sizes = {name: size for name, size in sizes.items() if size > 1 or name == "dp"}
mesh = init_device_mesh(args.device, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
dp_mesh = mesh["replica", "dp"] if args.replicas > 1 else mesh["dp"]
dp_rank = dist.get_rank() // args.tp % dp_size

dtype = models.dtype_of(args)
mixed = args.precision != "fp32"
by_policy = mixed and args.dp.startswith("fsdp") and not args.autocast
autocast = partial(torch.autocast, args.device, dtype, cache_enabled=args.pp == 1)
if not mixed or by_policy:
    autocast = contextlib.nullcontext


def split_tensors(model):
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    if args.model == "lm":
        plan |= {f"attention.{name}": ColwiseParallel() for name in ("query", "key", "value")}
        plan["attention.out"] = RowwiseParallel()
    for block in model.blocks.values():
        parallelize_module(block, mesh["tp"], plan)
    if model.head is not None and not args.tie:
        parallelize_module(model.head, mesh["tp"], ColwiseParallel(output_layouts=Replicate()))
    # Clipping and the optimizer cannot mix plain tensors with DTensors.
    for module in model.modules():
        if any(not isinstance(weight, DTensor) for weight in module.parameters(recurse=False)):
            distribute_module(
                module,
                mesh["tp"],
                input_fn=lambda _, inputs, tp: DTensor.from_local(inputs[0], tp, [Replicate()]),
                output_fn=lambda _, output, tp: output.to_local(),
            )
    if args.tie:
        model.head.weight = model.stem.weight


def split_data(model):
    reduce_dtype = torch.float32 if args.reduce_fp32 else dtype
    if args.dp in ("ddp", "zero"):
        buckets = {"gradient_as_bucket_view": True, "bucket_cap_mb": 0.001}
        options = buckets if args.bucket_view else {}
        return nn.parallel.DistributedDataParallel(
            model, process_group=dp_mesh.get_group(), **options
        )
    if args.dp == "fsdp1":
        kinds = fsdp.ShardingStrategy
        strategy = kinds.SHARD_GRAD_OP if args.keep_gathered else kinds.FULL_SHARD
        return fsdp.FullyShardedDataParallel(
            model,
            device_mesh=dp_mesh,
            sharding_strategy=kinds.HYBRID_SHARD if args.replicas > 1 else strategy,
            auto_wrap_policy=ModuleWrapPolicy([models.Block]),
            mixed_precision=fsdp.MixedPrecision(dtype, reduce_dtype) if by_policy else None,
            use_orig_params=args.orig_params,
            device_id=device,
        )
    if args.dp == "fsdp2":
        policy = fsdp.MixedPrecisionPolicy(*((dtype, reduce_dtype) if by_policy else ()))
        for module in (*model.blocks.values(), model):
            fsdp.fully_shard(
                module, mesh=dp_mesh, mp_policy=policy, reshard_after_forward=not args.keep_gathered
            )
    return model


def plant_bug(layer):
    """FSDP computes with other tensors than the model's own, so the hook goes on those."""
    factor, hooks = models.planted_factor(args, models.SCALED), []

    def hook_weight(layer, _):
        if not any(layer.weight is weight for weight in hooks):
            hooks.append(layer.weight)
            layer.weight.register_hook(lambda gradient: gradient * factor)

    if factor and args.dp.startswith("fsdp"):
        layer.register_forward_pre_hook(hook_weight)
    elif factor:
        hook_weight(layer, ())


def parallelize(model):
    scaled = dict(model.named_modules()).get(models.SCALED.removesuffix(".weight"))
    if args.tp > 1:
        split_tensors(model)
    model = split_data(model)
    if scaled is not None:
        plant_bug(scaled)
    return model


def stage_shapes(is_first, is_last):
    """DDP's reducer fails an assertion after a pass that only infers them."""
    x, _ = models.examples(args, args.batch, torch.Generator())
    rows, is_lm = x.shape[: 2 if args.model == "lm" else 1], args.model == "lm"
    between = torch.empty(*rows, args.width, dtype=torch.float32 if is_lm else dtype)
    output = torch.empty(*rows, models.VOCABULARY if is_lm else models.TARGETS, dtype=dtype)
    return x if is_first else between.requires_grad_(), (
        output if is_last else between
    ).requires_grad_()


def make_stage(model, index, count):
    part = copy.deepcopy(model)
    for layer in range(args.layers):
        if layer * count // args.layers != index:
            del part.blocks[str(layer)]
    if index > 0:
        part.stem = None
    if index < count - 1:
        part.head = None
    group = mesh["pp"].get_group()
    shapes = stage_shapes(index == 0, index == count - 1) if args.dp == "ddp" else ()
    return pipelining.PipelineStage(parallelize(part), index, count, device, *shapes, group=group)


def make_pipeline(model):
    rank = mesh["pp"].get_local_rank()
    if args.schedule in ONE_STAGE:
        stage = make_stage(model, rank, args.pp)
        return [stage], ONE_STAGE[args.schedule](stage, args.accumulate, loss_fn=models.loss_of)
    count = 2 * args.pp
    second = count - 1 - rank if args.schedule == "zero-bubble-v" else args.pp + rank
    stages = [make_stage(model, index, count) for index in (rank, second)]
    return stages, TWO_STAGES[args.schedule](stages, args.accumulate, loss_fn=models.loss_of)


torch.manual_seed(args.seed)
model = models.Net(args).to(device)
if args.pp > 1:
    stages, pipeline = make_pipeline(model)
    model = nn.ModuleList(stage.submod for stage in stages)
else:
    model = parallelize(model)
torch.manual_seed(args.seed + dp_rank)  # each replica has its own dropout masks

groups = models.parameter_groups(args, model.named_parameters())
settings = {"lr": args.lr, "weight_decay": args.weight_decay}
if args.dp == "zero":
    optimizer = ZeroRedundancyOptimizer(
        groups, models.OPTIMIZERS[args.optimizer], dp_mesh.get_group(), **settings
    )
else:
    optimizer = models.OPTIMIZERS[args.optimizer](groups, **settings)
schedule = models.lr_schedule(optimizer) if args.lr_schedule else None
scaler = (ShardedGradScaler if args.dp == "fsdp1" else torch.amp.GradScaler)(
    args.device,
    init_scale=2.0**8,
    growth_interval=args.growth_interval,
    enabled=args.precision == "fp16",
)

rows = args.batch * (args.accumulate if args.pp > 1 else 1)
batches = models.batches(args, partial(models.examples, args), rows, dp_rank, dp_size)


def reducing(last):
    if args.no_sync and args.dp == "fsdp2":
        model.set_requires_gradient_sync(last)
    elif args.no_sync and args.dp != "none" and not last:
        return model.no_sync()
    return contextlib.nullcontext()


def accumulate():
    total = 0.0
    for index in range(args.accumulate):
        x, y = (tensor.to(device) for tensor in next(batches))
        with reducing(last=index == args.accumulate - 1):
            with autocast():
                loss = models.loss_of(model(x), y) / args.accumulate
            scaler.scale(loss).backward()
        total += loss.detach()
    return total


def run_pipeline():
    x, y = (tensor.to(device) for tensor in next(batches))
    inputs = [x] if stages[0].is_first else []
    losses = []
    targets = {"target": y, "losses": losses} if stages[-1].is_last else {}
    with autocast():
        pipeline.step(*inputs, **targets)
    return torch.stack(losses).mean().detach() if losses else None


def clip():
    if args.dp == "fsdp1":
        model.clip_grad_norm_(args.clip)
    elif args.pp == 1:
        nn.utils.clip_grad_norm_(model.parameters(), args.clip)
    else:
        norm = nn.utils.get_total_norm([p.grad for p in model.parameters() if p.grad is not None])
        square = (norm.full_tensor() if isinstance(norm, DTensor) else norm).square()
        dist.all_reduce(square, group=mesh["pp"].get_group())
        nn.utils.clip_grads_with_norm_(model.parameters(), args.clip, square.sqrt())


def closure():
    optimizer.zero_grad(set_to_none=not args.keep_grads)
    loss = run_pipeline() if args.pp > 1 else accumulate()
    if args.clip:
        scaler.unscale_(optimizer)
        clip()
    return loss


for step in range(args.steps):
    if args.closure:
        loss = optimizer.step(closure)
    else:
        loss = closure()
        scaler.step(optimizer)
        scaler.update()
    if schedule:
        schedule.step()
    if loss is not None and dp_rank == 0:
        print(f"step {step} loss {loss.item():.4f}")
dist.destroy_process_group()
