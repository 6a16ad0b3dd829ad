"""Hugging Face's Trainer, or a loop written with accelerate, on DDP, FSDP or DeepSpeed."""

import argparse
import os

import torch
from accelerate import Accelerator, DeepSpeedPlugin, FullyShardedDataParallelPlugin
from llama import make_model, make_rows
from planting import scale_gradient
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--loop", default="trainer", choices=["trainer", "accelerate"])
parser.add_argument("--way", default="ddp", help="ddp, fsdp1, fsdp2, or zero0 to zero3")
parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16", "fp16"])
parser.add_argument("--accumulation", type=int, default=1)
parser.add_argument("--clip", type=float, default=1.0)
parser.add_argument("--tied", action="store_true")
parser.add_argument("--recompute", action="store_true")
parser.add_argument("--scale-gradient", type=float, default=1.0)
args = parser.parse_args()
STEPS, BATCH, LAYER = 2, 2, "LlamaDecoderLayer"
ROWS = STEPS * BATCH * args.accumulation * int(os.environ["WORLD_SIZE"])
kind, number = args.way[:4], args.way[4:]


def planted_model():
    model = make_model(args.tied)
    scale_gradient(model.model.norm, args.scale_gradient)
    return model


def with_trainer():
    options = {}
    if kind == "fsdp":
        config = {"version": int(number), "transformer_layer_cls_to_wrap": [LAYER]}
        options = {"fsdp": True, "fsdp_config": config}
    if kind == "zero":
        automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
        config = dict.fromkeys((*automatic, "gradient_clipping"), "auto")
        config["bf16"] = {"enabled": "auto"}
        config["fp16"] = {"enabled": "auto", "initial_scale_power": 8}
        options = {"deepspeed": config | {"zero_optimization": {"stage": int(number)}}}
    arguments = TrainingArguments(
        "trained",
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=args.accumulation,
        gradient_checkpointing=args.recompute,
        max_grad_norm=args.clip,
        learning_rate=1e-3,
        weight_decay=0.1,
        bf16=args.precision == "bf16",
        fp16=args.precision == "fp16",
        logging_steps=1,
        report_to="none",
        **options,
    )
    Trainer(planted_model(), arguments, train_dataset=make_rows(ROWS, ragged=True)).train()


def with_accelerate():
    plugins = {}
    if kind == "fsdp":
        plugins["fsdp_plugin"] = FullyShardedDataParallelPlugin(
            int(number),
            auto_wrap_policy="transformer_based_wrap",
            transformer_cls_names_to_wrap=[LAYER],
        )
    if kind == "zero":
        plugins["deepspeed_plugin"] = DeepSpeedPlugin(
            None, args.accumulation, args.clip, zero_stage=int(number)
        )
    accelerator = Accelerator(
        gradient_accumulation_steps=args.accumulation,
        mixed_precision=args.precision.replace("fp32", "no"),
        **plugins,
    )
    model = planted_model()
    if args.recompute:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    # This loop averages the ranks' means, which is right only if they have equally many tokens.
    loader = DataLoader(make_rows(ROWS, ragged=False), BATCH, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            if accelerator.sync_gradients and args.clip:
                accelerator.clip_grad_norm_(model.parameters(), args.clip)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.end_training()


with_trainer() if args.loop == "trainer" else with_accelerate()
