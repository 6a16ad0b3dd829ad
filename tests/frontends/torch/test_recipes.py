"""`--oracle` on well-known ways to train."""

import pytest
from test_oracle import ORACLE, phases, rows


@pytest.mark.parametrize(
    "recipe",
    ["temperature", "momentum_encoder", "traced_pipeline", "gradient_edge", "strict_export"],
)
def test_everything_is_compared(torch, recipe):
    run = torch("recipes.py", recipe, options=ORACLE, nproc=2)
    run.assert_clean()
    assert run.result["unchecked"] == []
    table = phases(run, "script")
    assert table["state", "optimizer"]["tensors"] == 3 * table["grad", "replay"]["tensors"]


@pytest.mark.parametrize(
    ("recipe", "bug", "words"),
    [
        ("recomputed_drop_path", "summed_loss", "0.5 times the oracle"),
        ("traced_pipeline", "local_norm", "the sum over world is missing"),
        ("plain", "one_scheduler", "lr is 0.01, not 0.005, on rank 1"),
    ],
)
def test_a_bug_is_found(torch, recipe, bug, words):
    assert words in rows(torch("recipes.py", recipe, bug, options=ORACLE, nproc=2).finding)


def test_a_sum_over_replicas_that_no_rerun_confirms_is_named(torch):
    run = torch("recipes.py", "mixup", "undivided", options=ORACLE, nproc=2)
    assert "the mean over the replicas" in [row["phase"] for row in run.result["unchecked"]]


def test_lightning_is_rerun_despite_fixed_devices_and_a_short_validation(framework):
    lightning = framework("lightning")
    (script := lightning.folder / "train.py").write_text("""
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
    def training_step(self, x):
        return self.layer(x).square().sum()
    validation_step = training_step
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
lightning.seed_everything(0)
loaders = [torch.utils.data.DataLoader(torch.randn(rows, 4), 4) for rows in (24, 8)]
trainer = lightning.Trainer(devices=2, max_epochs=1, accumulate_grad_batches=2, logger=False)
trainer.fit(Model(), *loaders)
""")
    assert "0.5 times the oracle" in lightning(script, options=ORACLE, nproc=2).finding["message"]


def test_a_failure_names_its_cause(torch):
    (script := torch.folder / "a.py").write_text("raise RuntimeError('a') from KeyError('b')")
    assert "RuntimeError: a (from KeyError: 'b')" in torch(script, nproc=1).finding["message"]
