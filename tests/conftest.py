import gc
import os
from pathlib import Path

import pytest

from tests.mock_server import server  # noqa: F401
from tests.tiny import save_tiny_model
from trl_multiadv.rewards.code import launch, scoring

# Tiny models gain nothing from threads, and parallel test workers would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# With several in sight, transformers wraps the model in DataParallel and multiplies the batch size.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Each training run collects garbage, and would visit every imported object. `compare` undoes a single freeze."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def code_runs_anywhere():
    """The tests' programs are our own, so a machine that cannot confine them may run them as they are."""

    def choose(isolation):
        can_confine = isolation != "auto" or not (launch._problem("landlock") and launch._problem("bubblewrap"))
        return launch.choose_isolation(isolation if can_confine else "process")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "choose_isolation", choose)
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny random Llama with a character tokenizer and a chat template."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))
