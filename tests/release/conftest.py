import shutil

import pytest
from released import FIXTURES, HERE


@pytest.fixture
def user(cli):
    """The program, in a folder that holds the released inputs and traces."""
    shutil.copytree(HERE / "inputs", cli.folder, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "traces", cli.folder / "traces")
    cli.env.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling PyTorch anew triples each run's time
    return cli


@pytest.fixture
def with_torch(user, torch_python):
    """The same, where `$TORCH_PYTHON` has PyTorch."""
    user.env["TORCH_PYTHON"] = torch_python
    return user
