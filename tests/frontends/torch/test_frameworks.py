"""Real frameworks, unchanged. Opt-in, since they take minutes to install."""


def colossalai(framework, *arguments):
    torch = framework("colossalai")
    script = torch.root / "examples/pytorch/colossalai_frozen_stage.py"
    return torch(script, *arguments, options=["--preload", "colossalai.booster"])


def test_colossalai_hangs_with_a_frozen_stage(framework):
    finding = colossalai(framework).finding
    assert (finding["kind"], finding["op"]) == ("deadlock", "all_reduce")
    assert (finding["culprits"], finding["waiting"]) == ([2, 3], [0, 1])
    assert finding["site"].startswith("colossalai/booster/plugin/hybrid_parallel_plugin.py:")
    assert "_compute_grad_norm" in finding["message"]


def test_colossalai_is_clean_with_everything_trainable(framework):
    colossalai(framework, "--train-all").assert_clean()


def test_deepspeed_zero_is_clean(framework, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    torch = framework("deepspeed")
    script = torch.root / "examples/pytorch/deepspeed_zero.py"
    torch(script, 1, 2, 3, options=["--preload", "deepspeed"]).assert_clean()
