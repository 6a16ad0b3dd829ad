"""Trains Megatron-Core's GPT with its local layers, as Megatron-LM's training loop does."""

import os
from functools import partial

import models
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_config import TransformerConfig
from torch.nn import functional

VOCABULARY, LENGTH = 44, 8
SCALED = "decoder.layers.0.mlp.linear_fc2.weight"

parser = models.training_flags(__doc__)
add = parser.add_argument
add("--tp", type=int, default=1)
add("--pp", type=int, default=1)
add("--virtual", type=int, help="chunks of the model in a stage")
add("--layers", type=int, default=2)
add("--query-groups", type=int, default=4)
add("--tie", action="store_true")
add("--swiglu", action="store_true")
add("--rms-norm", action="store_true")
add("--rope", action="store_true")
add("--no-bias", action="store_true")
add("--dropout", type=float, default=0.0)
add("--recompute", action="store_true")
add("--optimizer", choices=["adam", "sgd"], default="adam")
add("--distributed-optimizer", action="store_true")
add("--overlap", action="store_true", help="reduces small buckets during the backward pass")
add("--overlap-gather", action="store_true", help="gathers weights during the forward pass")
add("--reduce-fp32", action="store_true")
add("--growth-interval", type=int, default=1000, help="of the loss scale")
args = parser.parse_args()

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(args.tp, args.pp, args.virtual)
torch.manual_seed(args.seed)
model_parallel_cuda_manual_seed(args.seed)

dtype = models.dtype_of(args)
precision = {"params_dtype": dtype, "bf16": args.precision == "bf16"}
precision["fp16"] = args.precision == "fp16"
recompute = {"recompute_granularity": "full", "recompute_method": "uniform"}
config = TransformerConfig(
    num_layers=args.layers,
    hidden_size=24,
    ffn_hidden_size=28,
    num_attention_heads=4,
    num_query_groups=args.query_groups,
    gated_linear_unit=args.swiglu,
    activation_func=functional.silu if args.swiglu else functional.gelu,
    normalization="RMSNorm" if args.rms_norm else "LayerNorm",
    add_bias_linear=not args.no_bias,
    hidden_dropout=args.dropout,
    attention_dropout=args.dropout,
    tensor_model_parallel_size=args.tp,
    pipeline_model_parallel_size=args.pp,
    virtual_pipeline_model_parallel_size=args.virtual,
    pipeline_dtype=dtype,
    **precision,
    **({**recompute, "recompute_num_layers": 1} if args.recompute else {}),
)
sharding = {
    "use_distributed_optimizer": args.distributed_optimizer,
    "overlap_param_gather": args.overlap_gather,
}


def make_chunk(index):
    where = {"ignore_virtual": False, "vp_stage": index} if args.virtual else {}
    first = parallel_state.is_pipeline_first_stage(**where)
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(normalization=config.normalization),
        vocab_size=VOCABULARY,
        max_sequence_length=LENGTH,
        pre_process=first,
        post_process=parallel_state.is_pipeline_last_stage(**where),
        share_embeddings_and_output_weights=args.tie,
        position_embedding_type="rope" if args.rope else "learned_absolute",
        vp_stage=where.get("vp_stage"),
    ).cuda()
    buckets = DistributedDataParallelConfig(
        overlap_grad_reduce=args.overlap,
        bucket_size=2000 if args.overlap else None,
        grad_reduce_in_fp32=args.reduce_fp32,
        **sharding,
    )
    wrapped = model if args.precision == "fp32" else Float16Module(config, model)
    chunk = DistributedDataParallel(config, buckets, wrapped, disable_bucketing=index > 0)
    if first:
        models.plant_bug(args, SCALED, model.get_parameter(SCALED))
    return chunk


chunks = [make_chunk(index) for index in range(args.virtual or 1)]
settings = OptimizerConfig(
    optimizer=args.optimizer,
    lr=args.lr,
    weight_decay=args.weight_decay,
    clip_grad=args.clip,
    initial_loss_scale=2**8,
    loss_scale_window=args.growth_interval,
    **precision,
    **sharding,
)
optimizer = get_megatron_optimizer(settings, chunks)
config.grad_scale_func = optimizer.scale_loss
config.finalize_model_grads_func = finalize_model_grads
if args.overlap:
    contexts = [chunk.no_sync for chunk in chunks]
    config.no_sync_func = contexts if args.virtual else contexts[0]

replica = parallel_state.get_data_parallel_rank()
replicas = parallel_state.get_data_parallel_world_size()
draw = partial(models.token_examples, VOCABULARY, LENGTH)
batches = [models.batches(args, draw, args.batch, replica, replicas) for _ in chunks]


def mean_loss(losses):
    loss = losses.float().mean()
    return loss, {"loss": loss.detach().clone()}


def forward_step(batches, model):
    tokens, labels = (tensor.cuda() for tensor in next(batches))
    positions = torch.arange(LENGTH, device="cuda").expand_as(tokens)
    mask = torch.ones(1, 1, LENGTH, LENGTH, device="cuda").triu(1).bool()
    return model(tokens, positions, mask, labels=labels), mean_loss


for step in range(args.steps):
    for chunk in chunks:
        chunk.zero_grad_buffer()
    optimizer.zero_grad()
    logged = get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=batches,
        model=chunks,
        num_microbatches=args.accumulate,
        seq_length=LENGTH,
        micro_batch_size=args.batch,
        forward_only=False,
    )
    optimizer.step()
    if args.lr_schedule:
        for group in optimizer.param_groups:
            group["lr"] *= 0.8
    if logged and replica == 0:
        print(f"step {step} loss {torch.stack([each['loss'] for each in logged]).mean():.4f}")
dist.destroy_process_group()
