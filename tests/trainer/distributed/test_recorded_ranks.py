import os
import sys
from pathlib import Path

import pytest
import torch

from tests import dumps
from tests.trainer.distributed.launching import finish, start
from tests.trainer.helpers import make_config, weights_of
from trl_multiadv import MultiAdvTrainer, rewards
from trl_multiadv.runs import reward_log


def train(model, folder, name, ranks, checkpoint=None):
    """Batches of 6 from 16 completions, so that one rank has mostly padding in an epoch's last batch."""
    options = {"per_device_train_batch_size": 6 // ranks, "num_generations": 2, "max_steps": 5, "save_steps": 2}
    args = make_config(folder / name, recorded_rollouts=folder / "dump", save_strategy="steps", optim="sgd", **options)
    trainer = MultiAdvTrainer(model, [rewards.stored("y"), rewards.token_count()], args)
    trainer.train(checkpoint)
    return weights_of(trainer)


@pytest.mark.slow
def test_two_ranks_train_as_one_does_and_resume_exactly(tiny_model, tmp_path):
    dumps.verl(tmp_path / "dump")
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    alone = train(tiny_model, tmp_path, "one", 1)
    for rank in range(2):
        whole, resumed = torch.load(tmp_path / f"rank{rank}.pt")
        assert torch.equal(whole, resumed)
        torch.testing.assert_close(whole, alone, atol=1e-6, rtol=0)
    assert list(reward_log.read_groups(tmp_path / "two")) == list(reward_log.read_groups(tmp_path / "one"))


if __name__ == "__main__":
    model, folder = sys.argv[1], Path(sys.argv[2])
    runs = [train(model, folder, "two", 2, checkpoint) for checkpoint in (None, str(folder / "two" / "checkpoint-2"))]
    torch.save(runs, folder / f"rank{os.environ['RANK']}.pt")
