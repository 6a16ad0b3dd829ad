"""Adapters, on stand-ins for their frameworks."""

import shutil


def test_deepspeed_builds_no_shared_memory_collectives(torch):
    (torch.folder / "deepspeed/comm").mkdir(parents=True)
    (torch.folder / "deepspeed/__init__.py").touch()
    (torch.folder / "deepspeed/comm/torch.py").write_text("def build_shm_op(): return 'compiled'")
    script = torch.folder / "a.py"
    script.write_text("from deepspeed.comm.torch import *\nprint('built', build_shm_op())")
    assert "[rank0] built None" in torch(script, nproc=1).text


def test_a_new_framework_takes_one_new_file(torch, monkeypatch):
    package = shutil.copytree(torch.root / "python/shardcheck", torch.folder / "python/shardcheck")
    (package / "_adapters/newcomer.py").write_text(
        "AFTER_IMPORT = {'newcomer': lambda module: print('adapted', module.NAME)}"
    )
    monkeypatch.setenv("SHARDCHECK_PYTHON_DIR", str(package.parent))
    (torch.folder / "newcomer.py").write_text("NAME = 'the newcomer'")
    script = torch.folder / "a.py"
    script.write_text("import newcomer")
    assert "[rank0] adapted the newcomer" in torch(script, nproc=1).text
