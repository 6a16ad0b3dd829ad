"""Lightning's Trainer or Fabric, on DDP or FSDP."""

import argparse
import os

import lightning
import torch
from planting import scale_gradient
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--loop", default="trainer", choices=["trainer", "fabric"])
parser.add_argument("--way", default="ddp", choices=["ddp", "fsdp"])
parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16", "bf16-true", "fp16"])
parser.add_argument("--accumulation", type=int, default=1)
parser.add_argument("--clip", type=float, default=0.0)
parser.add_argument("--scale-gradient", type=float, default=1.0)
args = parser.parse_args()
STEPS, BATCH, WORLD = 2, 3, int(os.environ["WORLD_SIZE"])
PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(7, 13), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(13))
        self.head = nn.Linear(13, 5)
        scale_gradient(self.head, args.scale_gradient)

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def with_trainer():
    trainer = lightning.Trainer(
        max_steps=STEPS,
        accumulate_grad_batches=args.accumulation,
        gradient_clip_val=args.clip or None,
        enable_progress_bar=False,
        **machine,
    )
    trainer.fit(Classifier(), DataLoader(data, BATCH, shuffle=True), DataLoader(data, BATCH))


def with_fabric():
    fabric = lightning.Fabric(**machine)
    fabric.launch()
    model = fabric.setup_module(Classifier())
    optimizer = fabric.setup_optimizers(model.configure_optimizers())
    for count, (x, y) in enumerate(fabric.setup_dataloaders(DataLoader(data, BATCH)), 1):
        with fabric.no_backward_sync(model, enabled=count % args.accumulation > 0):
            fabric.backward(nn.functional.cross_entropy(model(x), y) / args.accumulation)
        if count % args.accumulation == 0:
            if args.clip:
                fabric.clip_gradients(
                    model, optimizer, max_norm=args.clip, error_if_nonfinite=False
                )
            optimizer.step()
            optimizer.zero_grad()


lightning.seed_everything(0)
rows = STEPS * BATCH * args.accumulation * WORLD
data = TensorDataset(torch.randn(rows, 7), torch.randint(5, (rows,)))
devices = int(os.environ.get("LOCAL_WORLD_SIZE", WORLD))
machine = {"accelerator": "cuda", "devices": devices, "num_nodes": WORLD // devices}
machine["strategy"] = args.way
machine["precision"] = PRECISIONS.get(args.precision, args.precision)
with_trainer() if args.loop == "trainer" else with_fabric()
