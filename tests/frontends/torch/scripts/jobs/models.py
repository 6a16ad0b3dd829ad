"""The small models, optimizers, data and flags that the jobs share."""

import argparse
import itertools
from functools import partial

import torch
import torch.distributed as dist
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

# Primes, so that no world size divides them.
FEATURES, TARGETS, VOCABULARY, LENGTH = 13, 5, 37, 7
HEADS = 4
FROZEN = "blocks.1.up"
SCALED = "blocks.0.down.weight"

OPTIMIZERS = {
    "sgd": optim.SGD,
    "momentum": partial(optim.SGD, momentum=0.9),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "adam": optim.Adam,
    "amsgrad": partial(optim.Adam, amsgrad=True),
    "adamw": optim.AdamW,
    "adamax": optim.Adamax,
    "nadam": optim.NAdam,
    "radam": optim.RAdam,
    "rmsprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "adagrad": optim.Adagrad,
    "adadelta": optim.Adadelta,
    "adafactor": optim.Adafactor,
}


def training_flags(description):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--precision", choices=["fp32", "bf16", "fp16"], default="fp32")
    add("--steps", type=int, default=3)
    add("--batch", type=int, default=3, help="rows in a micro-batch")
    add("--accumulate", type=int, default=1, help="micro-batches in a step")
    add("--clip", type=float, default=0.0, help="the largest gradient norm; 0 for no clipping")
    add("--lr", type=float, default=1e-2)
    add("--weight-decay", type=float, default=0.0)
    add("--lr-schedule", action="store_true")
    add("--data", choices=["loader", "generated"], default="loader")
    add("--seed", type=int, default=0)
    add("--scale-gradient", type=float, metavar="FACTOR", help="a bug: scales one gradient")
    return parser


def add_model_flags(parser, others=()):
    add = parser.add_argument
    add("--model", choices=["mlp", "lm", *others], default="mlp")
    add("--width", type=int, default=11)
    add("--hidden", type=int, default=23, help="the width inside a block")
    add("--layers", type=int, default=2)
    add("--tie", action="store_true", help="the language model's head is its embedding")
    add("--freeze", action="store_true", help=f"does not train {FROZEN}")
    add("--dropout", type=float, default=0.0)
    add("--groups", action="store_true", help="vectors get no weight decay, and half the lr")


def dtype_of(args):
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[args.precision]


class Attention(nn.Module):
    def __init__(self, width, head_size=3):
        super().__init__()
        self.head_size = head_size
        self.query = nn.Linear(width, HEADS * head_size, bias=False)
        self.key = nn.Linear(width, HEADS * head_size, bias=False)
        self.value = nn.Linear(width, HEADS * head_size, bias=False)
        self.out = nn.Linear(HEADS * head_size, width)

    def forward(self, x):
        # Under tensor parallelism a rank has only some of the heads.
        heads = [
            layer(x).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        ]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, args):
        super().__init__()
        attends = args.model == "lm"
        self.attention_norm = nn.LayerNorm(args.width) if attends else None
        self.attention = Attention(args.width) if attends else None
        self.norm = nn.LayerNorm(args.width)
        self.up = nn.Linear(args.width, args.hidden)
        self.down = nn.Linear(args.hidden, args.width)
        self.dropout = nn.Dropout(args.dropout)

    def forward(self, x):
        if self.attention is not None:
            x = x + self.attention(self.attention_norm(x))
        return x + self.dropout(self.down(functional.gelu(self.up(self.norm(x)))))


def make_stem(args):
    if args.model == "mlp":
        return nn.Linear(FEATURES, args.width)
    embedding = nn.Embedding(VOCABULARY, args.width)
    nn.init.normal_(embedding.weight, std=0.3)
    return embedding


def make_head(args):
    if args.model == "mlp":
        return nn.Linear(args.width, TARGETS)
    return nn.Linear(args.width, VOCABULARY, bias=False)


class Net(nn.Module):
    """A residual MLP or a transformer. A pipeline stage drops the parts that are not its own."""

    def __init__(self, args):
        super().__init__()
        self.stem = make_stem(args)
        self.blocks = nn.ModuleDict({str(index): Block(args) for index in range(args.layers)})
        self.head = make_head(args)
        if args.tie:
            self.head.weight = self.stem.weight
        if args.freeze:
            self.get_submodule(FROZEN).requires_grad_(False)

    def forward(self, x):
        if self.stem is not None:
            x = self.stem(x)
        for block in self.blocks.values():
            x = block(x)
        return x if self.head is None else self.head(x)


def loss_of(output, target):
    if target.is_floating_point():
        return functional.mse_loss(output.float(), target.float())
    return functional.cross_entropy(output.float().flatten(0, -2), target.flatten())


def parameter_groups(args, named_parameters):
    trained = {name: weight for name, weight in named_parameters if weight.requires_grad}
    if not args.groups:
        return [{"params": list(trained.values())}]
    # By name, since a sharded weight may have lost its shape.
    vectors = [name for name in trained if "bias" in name or "norm" in name]
    return [
        {"params": [weight for name, weight in trained.items() if name not in vectors]},
        {"params": [trained[name] for name in vectors], "weight_decay": 0.0, "lr": args.lr / 2},
    ]


def lr_schedule(optimizer):
    return optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.8**step)


def examples(args, rows, generator):
    if args.model == "mlp":
        return [torch.randn(rows, size, generator=generator) for size in (FEATURES, TARGETS)]
    return token_examples(VOCABULARY, LENGTH, rows, generator)


def token_examples(vocabulary, length, rows, generator):
    tokens = torch.randint(vocabulary, (rows, length + 1), generator=generator)
    return [tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()]


def dataset(args, draw, replicas):
    rows = args.steps * args.accumulate * args.batch * replicas
    return TensorDataset(*draw(rows, torch.Generator().manual_seed(args.seed + 1)))


def batches(args, draw, rows, replica, replicas):
    """One replica's batches of `rows` rows. `draw(rows, generator)` makes inputs and targets."""
    if args.data == "generated":
        generator = torch.Generator().manual_seed(args.seed + 100 + replica)
        return (draw(rows, generator) for _ in itertools.count())
    data = dataset(args, draw, replicas)
    sampler = DistributedSampler(data, replicas, replica, seed=args.seed)
    return iter(DataLoader(data, batch_size=rows, sampler=sampler))


def planted_factor(args, name):
    """What --scale-gradient multiplies the gradient of `name` by. One process has no bug."""
    if args.scale_gradient is None or dist.get_world_size() == 1:
        return None
    print(f"scaling the gradient of {name}")
    return args.scale_gradient


def plant_bug(args, name, weight):
    if factor := planted_factor(args, name):
        weight.register_hook(lambda gradient: gradient * factor)
