"""TRL's whole asynchronous trainer against a real vLLM server, in its build for CPUs, on the loopback device."""

import os
import signal
import subprocess
import sys

import pytest

from tests.asynchronous.support import make_config, make_trainer
from tests.recipe.test_real_vllm import VARIABLES
from tests.tiny import save_tiny_model
from tests.trainer.distributed.launching import free_port
from tests.trainer.helpers import logged
from trl_multiadv.runs.reward_log import read_groups

pytestmark = pytest.mark.vllm
SERVER = "--host 127.0.0.1 --enforce-eager --max-model-len 64 --enable-lora --max-lora-rank 8 --max-loras 4"


def test_a_target_steers_an_adapter_that_the_server_samples_from(tmp_path, monkeypatch):
    model, port = save_tiny_model(tmp_path / "model", head_dim=32, initializer_range=0.3), str(free_port())
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.openai.api_server",
        "--model",
        model,
        "--port",
        port,
        *SERVER.split(),
    ]
    variables = os.environ | VARIABLES | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    server = subprocess.Popen(command, env=variables, start_new_session=True)
    try:
        options = {"max_steps": 30, "learning_rate": 5e-3, "max_staleness": 2, "token_budget": 256}
        options |= {"max_concurrent_rollouts": 32, "vllm_server_timeout": 400}
        trainer = make_trainer(monkeypatch, model, make_config(tmp_path / "run", f"http://127.0.0.1:{port}", **options))
        trainer.train()
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    assert (
        logged(trainer, "sampling/importance_sampling_ratio/mean")[0] == pytest.approx(1, abs=0.05)
        and max(logged(trainer, "rewards/low/weight")) > 1
    )
    means = [sum(group["rewards"]["low"]) / 4 for group in read_groups(tmp_path / "run")]
    assert sum(means[-40:]) / 40 > sum(means[:40]) / 40 + 0.1
