import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fast.setups import FastTrainer, assert_same_training, build_trainer, logged, train_both

# The second rank's prompts are the last two.
ONE_RANK_IDLE = ["abcabcdef", "defg", "ihg", "ihg"]
CASES = [
    {"prompts": ONE_RANK_IDLE},
    {"prompts": ONE_RANK_IDLE, "lora": {}, "gradient_checkpointing": True, "ddp_find_unused_parameters": False},
    {"prompts": ONE_RANK_IDLE, "loss_type": "bnpo"},
    {"lora": {}, "beta": 0.2, "num_iterations": 2},
    {"per_device_train_batch_size": 1, "loss_type": "grpo"},  # A group spans the ranks.
]


@pytest.mark.slow
def test_two_ranks_have_trls_gradient_when_they_skip_different_rows(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    result = subprocess.run(
        [
            *launch,
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
            "-m",
            "tests.fast.test_ranks",
            tmp_path,
        ],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert sorted(path.name for path in tmp_path.glob("done-*")) == ["done-0", "done-1"]


def on_each_rank(folder):
    for case in CASES:
        stock, fast = train_both(folder, **{"per_device_train_batch_size": 4, "max_steps": 2, **case})
        rank = fast.accelerator.process_index
        assert (fast.accelerator.num_processes, type(fast.model_wrapped).__name__) == (2, "DistributedDataParallel")
        assert_same_training(stock, fast)
        assert fast._fast.verdicts == {"log-probabilities": None}
        if "prompts" in case and rank == 1:
            assert fast.tokens == [1] * 4

    # With real sampling, and a self-check that fails on one rank only.
    trainer = build_trainer(FastTrainer, folder, per_device_train_batch_size=4, max_steps=2)
    if rank == 1:
        trainer._fast.verdicts.update({"generation": "a test says so", "log-probabilities": "a test says so"})
    trainer.train()
    assert len(logged(trainer, "loss")) == 2
    (folder / f"done-{rank}").touch()


if __name__ == "__main__":
    on_each_rank(Path(sys.argv[1]))
