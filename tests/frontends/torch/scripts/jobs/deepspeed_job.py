"""Trains with DeepSpeed: ZeRO, the pipeline engine or a mixture of experts."""

import copy

import deepspeed
import models
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from torch import nn

CONFIGURED = {
    "config-adam": {"type": "Adam", "params": {"adam_w_mode": False}},
    "config-adamw": {"type": "AdamW", "params": {}},
    "config-torch-adamw": {"type": "AdamW", "params": {"torch_adam": True}},
    "config-sgd": {"type": "SGD", "params": {"momentum": 0.9}},
    "config-lamb": {"type": "Lamb", "params": {}},
}

parser = models.training_flags(__doc__)
models.add_model_flags(parser)
add = parser.add_argument
add("--stage", type=int, choices=range(4), default=2)
add("--optimizer", choices=[*CONFIGURED, *models.OPTIMIZERS], default="config-adamw")
add("--overlap", action="store_true")
add("--bucket", type=int, help="elements in a bucket, and in a ZeRO-3 sub-group")
add("--no-contiguous", action="store_true")
add("--no-reduce-scatter", action="store_true")
add("--round-robin", action="store_true")
add("--accumulate-fp32", action="store_true")
add("--zero-init", action="store_true")
add("--offload", choices=["optimizer", "all"])
add("--pp", type=int, default=0, help="stages of the pipeline engine; 0 for the plain engine")
add("--layer-specs", action="store_true", help="each stage builds only its own layers")
add("--experts", type=int, default=0)
add("--ep", type=int, default=1)
add("--top-k", type=int, default=1)
add("--drop-tokens", action="store_true", help="experts have a capacity")
add("--balance", type=float, default=0.0, help="the weight of the load-balancing loss")
add("--growth-interval", type=int, default=1000, help="of the loss scale")
add("--local_rank", type=int)
args = parser.parse_args()


def make_config():
    zero = {
        "stage": args.stage,
        "overlap_comm": args.overlap,
        "contiguous_gradients": not args.no_contiguous,
        "reduce_scatter": not args.no_reduce_scatter,
        "round_robin_gradients": args.round_robin,
        "reduce_bucket_size": args.bucket or 100_000,
        "allgather_bucket_size": args.bucket or 100_000,
    }
    if args.stage == 3 and args.bucket:
        zero["sub_group_size"] = zero["stage3_prefetch_bucket_size"] = args.bucket
        zero["stage3_param_persistence_threshold"] = 20
    if args.offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    if args.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": True}
    config = {
        "train_micro_batch_size_per_gpu": args.batch,
        "gradient_accumulation_steps": args.accumulate,
        "gradient_clipping": args.clip,
        "bf16": {"enabled": args.precision == "bf16"},
        "fp16": {
            "enabled": args.precision == "fp16",
            "initial_scale_power": 8,
            "loss_scale_window": args.growth_interval,
        },
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
    if args.accumulate_fp32:
        config["data_types"] = {"grad_accum_dtype": "fp32"}
    if args.optimizer in CONFIGURED:
        config["optimizer"] = copy.deepcopy(CONFIGURED[args.optimizer])
        config["optimizer"]["params"].update(lr=args.lr, weight_decay=args.weight_decay)
        if args.lr_schedule:
            warmup = {"warmup_min_lr": args.lr / 10, "warmup_max_lr": args.lr}
            config["scheduler"] = {"type": "WarmupLR", "params": {**warmup, "warmup_num_steps": 4}}
    return config


class MixtureNet(models.Net):
    """Has a layer of experts before the head, and returns its load-balancing loss too."""

    def __init__(self, args):
        super().__init__(args)
        expert = nn.Sequential(
            nn.Linear(args.width, args.hidden), nn.GELU(), nn.Linear(args.hidden, args.width)
        )
        self.mixture = MoE(
            args.width,
            expert,
            num_experts=args.experts,
            ep_size=args.ep,
            k=args.top_k,
            min_capacity=1,
            drop_tokens=args.drop_tokens,
            use_rts=False,
            top2_2nd_expert_sampling=False,
        )

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks.values():
            x = block(x)
        mixed, imbalance, _ = self.mixture(x)
        return self.head(x + mixed), imbalance


def layer_specs():
    blocks = [LayerSpec(models.Block, args) for _ in range(args.layers)]
    if args.model == "mlp":
        stem = LayerSpec(nn.Linear, models.FEATURES, args.width)
        return [stem, *blocks, LayerSpec(nn.Linear, args.width, models.TARGETS)]
    embedding = (nn.Embedding, models.VOCABULARY, args.width)
    if not args.tie:
        head = LayerSpec(nn.Linear, args.width, models.VOCABULARY, bias=False)
        return [LayerSpec(*embedding), *blocks, head]
    head = TiedLayerSpec("embedding", *embedding, forward_fn=lambda layer, x: x @ layer.weight.T)
    return [TiedLayerSpec("embedding", *embedding), *blocks, head]


def make_pipeline():
    if args.layer_specs:
        layers = layer_specs()
    else:
        blocks = [models.Block(args) for _ in range(args.layers)]
        layers = [models.make_stem(args), *blocks, models.make_head(args)]
    model = PipelineModule(layers, args.pp, loss_fn=models.loss_of, partition_method="uniform")
    for name, weight in model.named_parameters():
        if args.freeze and name.startswith("2.up."):
            weight.requires_grad_(False)
    return model


def draw(rows, generator):
    x, y = models.examples(args, rows, generator)
    return [x.to(models.dtype_of(args)) if x.is_floating_point() else x, y]


deepspeed.init_distributed()
config = make_config()
torch.manual_seed(args.seed)
if args.pp:
    model = make_pipeline()
else:
    with deepspeed.zero.Init(config_dict_or_path=config, enabled=args.zero_init):
        model = MixtureNet(args) if args.experts else models.Net(args)

groups = models.parameter_groups(args, model.named_parameters())
if args.experts:
    groups = [{**group, "name": f"group{index}"} for index, group in enumerate(groups)]
    groups = split_params_into_different_moe_groups_for_optimizer(groups)
options = {"model_parameters": groups}
if args.optimizer not in CONFIGURED:
    kind = models.OPTIMIZERS[args.optimizer]
    options = {"optimizer": kind(groups, lr=args.lr, weight_decay=args.weight_decay)}
    if args.lr_schedule:
        options["lr_scheduler"] = models.lr_schedule
replicas = dist.get_world_size() // max(args.pp, 1)
if args.data == "loader":
    options["training_data"] = models.dataset(args, draw, replicas)
engine, _, loader, _ = deepspeed.initialize(model=model, config=config, **options)

scaled = "1.down.weight" if args.pp else models.SCALED
if (weight := dict(model.named_parameters()).get(scaled)) is not None:
    models.plant_bug(args, scaled, weight)
replica = engine.grid.get_data_parallel_id() if args.pp else dist.get_rank()
torch.manual_seed(args.seed + replica)  # each replica has its own dropout masks
if args.data == "generated":
    batches = models.batches(args, draw, args.batch, replica, replicas)
else:
    batches = None if args.pp else iter(loader)  # the pipeline engine reads its own loader


def train_step():
    for _ in range(args.accumulate):
        x, y = (tensor.to(engine.device) for tensor in next(batches))
        if args.experts:
            output, imbalance = engine(x)
            loss = models.loss_of(output, y) + args.balance * imbalance
        else:
            loss = models.loss_of(engine(x), y)
        engine.backward(loss)
        engine.step()
    return loss


for step in range(args.steps):
    loss = engine.train_batch(batches) if args.pp else train_step()
    if dist.get_rank() == 0:
        print(f"step {step} loss {loss.item():.4f}")
