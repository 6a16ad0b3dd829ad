"""Trains with ColossalAI's DDP, ZeRO, hybrid or mixture-of-experts plugin."""

import contextlib
from functools import partial

import colossalai
import models
import torch
import torch.distributed as dist
import transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import (
    HybridParallelPlugin,
    LowLevelZeroPlugin,
    MoeHybridParallelPlugin,
    TorchDDPPlugin,
)
from colossalai.nn.optimizer import CAME, Adafactor, FusedAdam, HybridAdam, Lamb

OPTIMIZERS = {
    **models.OPTIMIZERS,
    "hybrid-adam": HybridAdam,
    "fused-adam": FusedAdam,
    "lamb": Lamb,
    "came": CAME,
    # It refuses an lr of the user's beside its own relative step.
    "adafactor": lambda groups, lr, **rest: Adafactor(groups, scale_parameter=False, **rest),
}
# The weight whose gradient the bug scales, and the layer that --freeze leaves untrained.
PARTS = {
    "mlp": (models.SCALED, models.FROZEN),
    "lm": (models.SCALED, models.FROZEN),
    "llama": ("model.layers.0.mlp.down_proj.weight", "model.layers.1.mlp.up_proj"),
    "gpt2": ("transformer.h.0.mlp.c_proj.weight", "transformer.h.1.mlp.c_fc"),
    "mixtral": ("model.layers.0.self_attn.o_proj.weight", "model.layers.1.self_attn.v_proj"),
}
LENGTH = 8

parser = models.training_flags(__doc__)
models.add_model_flags(parser, others=["llama", "gpt2", "mixtral"])
add = parser.add_argument
add("--plugin", choices=["ddp", "zero", "hybrid", "moe"], default="zero")
add("--stage", type=int, choices=range(3), default=1, help="of ZeRO")
add("--optimizer", choices=OPTIMIZERS, default="adamw")
add("--tp", type=int, default=1)
add("--pp", type=int, default=1)
add("--chunks", type=int, default=1, help="of the model in a stage, interleaved")
add("--ep", type=int, default=1)
add("--sp-mode", choices=["split_gather", "ring", "all_to_all"])
add("--sp", type=int, help="the size of an all_to_all group")
add("--vocabulary", type=int, default=101)
add("--overlap", action="store_true")
add("--offload", action="store_true")
add("--no-sync", action="store_true", help="reduces gradients only on the last micro-batch")
add("--growth-interval", type=int, default=1000, help="of the loss scale")
args = parser.parse_args()
own_model = args.model in ("mlp", "lm")
scaled, frozen = PARTS[args.model]


def make_transformer():
    sizes = {
        "vocab_size": args.vocabulary,
        "hidden_size": 16,
        "num_hidden_layers": args.layers,
        "num_attention_heads": 4,
        "tie_word_embeddings": args.tie,
        "use_cache": False,
        "attn_implementation": "eager",
    }
    if args.model == "gpt2":
        rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], args.dropout)
        config = transformers.GPT2Config(n_positions=LENGTH, **rates, **sizes)
        return transformers.GPT2LMHeadModel(config)
    sizes.update(intermediate_size=24, num_key_value_heads=4, attention_dropout=args.dropout)
    if args.model == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(num_local_experts=4, **sizes))


def make_plugin():
    if args.plugin == "ddp":
        return TorchDDPPlugin()
    options = {
        "precision": args.precision,
        "max_norm": args.clip,
        "initial_scale": 2**8,
        "growth_interval": args.growth_interval,
        "overlap_communication": args.overlap,
        "cpu_offload": args.offload,
    }
    if args.plugin == "zero":
        return LowLevelZeroPlugin(stage=args.stage, **options)
    options.update(tp_size=args.tp, pp_size=args.pp, zero_stage=args.stage)
    if args.pp > 1:
        options.update(num_microbatches=args.accumulate)
    if args.chunks > 1:
        options.update(pp_style="interleaved", num_model_chunks=args.chunks)
    if args.sp_mode:
        options.update(enable_sequence_parallelism=True, sequence_parallelism_mode=args.sp_mode)
        options.update(sp_size=args.sp)
    if args.plugin == "moe":
        return MoeHybridParallelPlugin(ep_size=args.ep, **options)
    return HybridParallelPlugin(**options)


colossalai.launch_from_torch(seed=args.seed)
plain = models.Net(args) if own_model else make_transformer()
if args.freeze:
    plain.get_submodule(frozen).requires_grad_(False)
groups = models.parameter_groups(args, plain.named_parameters())
optimizer = OPTIMIZERS[args.optimizer](groups, lr=args.lr, weight_decay=args.weight_decay)
schedule = models.lr_schedule(optimizer) if args.lr_schedule else None
plugin = make_plugin()
booster = Booster(plugin=plugin)
model, optimizer, _, _, schedule = booster.boost(plain, optimizer, lr_scheduler=schedule)
if (weight := dict(model.unwrap().named_parameters()).get(scaled)) is not None:
    models.plant_bug(args, scaled, weight)

replica, replicas = dist.get_rank(), dist.get_world_size()
if args.plugin in ("hybrid", "moe"):
    # Ranks are laid out by replica first. Those of one replica read the same rows.
    size = args.tp * args.pp * (args.sp or 1)
    replica, replicas = replica // size, replicas // size
draw = partial(models.token_examples, args.vocabulary, LENGTH)
if own_model:
    draw = partial(models.examples, args)
rows = args.batch * (args.accumulate if args.pp > 1 else 1)
batches = models.batches(args, draw, rows, replica, replicas)


def as_inputs(tokens):
    """The model shifts its labels by itself."""
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}


def accumulate():
    for index in range(args.accumulate):
        x, y = (tensor.cuda() for tensor in next(batches))
        local = args.no_sync and index < args.accumulate - 1
        with booster.no_sync(model, optimizer) if local else contextlib.nullcontext():
            loss = models.loss_of(model(x), y) if own_model else model(**as_inputs(x)).loss
            booster.backward(loss / args.accumulate, optimizer)
    return loss


def run_pipeline():
    inputs = iter([as_inputs(next(batches)[0].cuda())])
    return booster.execute_pipeline(inputs, model, lambda output, _: output.loss, optimizer)["loss"]


for step in range(args.steps):
    loss = run_pipeline() if args.pp > 1 else accumulate()
    if args.plugin == "ddp" and args.clip:
        optimizer.clip_grad_by_norm(args.clip)
    optimizer.step()
    optimizer.zero_grad()
    if schedule:
        schedule.step()
    if dist.get_rank() == dist.get_world_size() - 1:
        print(f"step {step} loss {loss.item():.4f}")
