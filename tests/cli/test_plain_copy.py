import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import trl_multiadv
from tests.recipe.support import write_recipe

pytestmark = pytest.mark.long


def test_a_copy_of_the_package_that_is_not_installed_trains(tmp_path, tiny_model):
    shutil.copytree(Path(trl_multiadv.__file__).parent, tmp_path / "trl_multiadv")
    (libraries := tmp_path / "site-packages").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "multiadv" not in path.name:
            (libraries / path.name).symlink_to(path)
    config = write_recipe(tmp_path, tiny_model, max_steps=1, eval_size=0)
    command = [sys.executable, "-S", "-m", "trl_multiadv", "train", "--config", config, "--json"]
    environment = {**os.environ, "PYTHONPATH": str(libraries)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["versions"]["trl-multiadv"] == trl_multiadv.__version__
