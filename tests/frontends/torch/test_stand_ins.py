"""What stands in for CUDA gives the results of a GPU job."""

import pytest


def check(torch, *cases, nproc=2):
    run = torch("stand_ins.py", *cases, nproc=nproc)
    run.assert_clean()
    assert f"[rank0] passed {cases[-1]}" in run.text


@pytest.mark.parametrize(
    "case",
    [
        "type_names",
        "generators",
        "fsdp1",
        "sync_batch_norm",
        "tensor_subclass",
        "kernels",
        "devices recomputation flash_attention rotary_and_norm",
    ],
)
def test_pytorch(torch, case):
    check(torch, *case.split())


def test_each_mixing_of_devices_gets_a_note_and_nothing_else_does(torch):
    run = torch("stand_ins.py", "everyday_calls", "mixing", nproc=2)
    run.assert_clean()
    assert [note.partition(",")[0] for note in run.result["notes"] if "an error" in note] == [
        "a CPU tensor is given to an NCCL group",
        "a CPU tensor meets a CUDA tensor in add",
        "numpy() is called on a CUDA tensor",
    ]


def test_deepspeeds_optimizers_equal_pytorchs(framework):
    check(framework("deepspeed"), "deepspeed_optimizers", nproc=1)


def test_deepspeed_does_not_ask_the_machines_own_gpus(framework, tmp_path, monkeypatch):
    (tmp_path / "pynvml.py").write_text("def nvmlInit(): ...  # as where there is a driver\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    framework("deepspeed")("jobs/deepspeed_job.py", "--steps=1", nproc=2).assert_clean()


def test_colossalais_optimizers_equal_pytorchs_and_its_randomizer_forks(framework):
    check(framework("colossalai"), "colossalai_optimizers", "colossalai_randomizer")


def test_megatrons_tracker_forks_and_restores(framework):
    check(framework("megatron"), "megatron_tracker")


def test_lightning_knows_its_rank_though_it_was_preloaded(framework):
    torch = framework("lightning")
    script = torch.folder / "a.py"
    script.write_text(
        "from lightning.pytorch.utilities import rank_zero_only\nrank_zero_only(print)('once')"
    )
    text = torch(script, nproc=2).text
    assert "[rank0] once" in text
    assert "[rank1] once" not in text
