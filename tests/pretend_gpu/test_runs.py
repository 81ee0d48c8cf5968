import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pretend_gpu.runs import RUNS

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("pretend")]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Offline, so that asking the Hub for a kernel is a fault."""
    folder, variables = tmp_path_factory.mktemp("pretend"), os.environ | {"HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "tests.pretend_gpu.runs", folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_a_run_keeps_cudas_rules(results, name):
    assert not (faults := results[name]["faults"]), "\n".join(faults)


def test_the_host_seldom_waits_for_the_device(results):
    waits = results["waits"]["result"]
    assert 0 < waits["token"] < 0.5 and waits["step"] < 150
