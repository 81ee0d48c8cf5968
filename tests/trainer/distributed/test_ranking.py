import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from tests import judges
from tests.trainer.distributed.launching import finish, start
from tests.trainer.helpers import make_config
from trl_multiadv import MultiAdvTrainer, rewards
from trl_multiadv.rewards.base import as_function
from trl_multiadv.runs import reward_log


@pytest.mark.long
def test_a_group_that_lies_on_two_ranks_is_ranked_whole_and_once(tiny_model, tmp_path):
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    groups = [group for group in reward_log.read_groups(tmp_path / "ours") if group["prompt"] == "q0"]
    shown = [sorted(case["responses"].values()) for rank in ranks for case in rank["ours"]]
    assert sorted(shown) == sorted(sorted({text.strip() for text in group["completions"]}) for group in groups)
    for group in groups:
        assert group["rewards"]["judge"] == [judges.early_letters(text.strip()) / 10 for text in group["completions"]]
    assert len(groups) == 4 and ranks[0]["wins"] == ranks[1]["wins"] != 0.5
    assert [len(case["responses"]) for rank in ranks for case in rank["stock"]] == [4] * 3


if __name__ == "__main__":
    model, folder, seen = sys.argv[1], Path(sys.argv[2]), {}
    rows = Dataset.from_dict({"prompt": ["q0", "q1", "q2"], "task": ["a", "b", "b"]})
    # Three groups of 4 on two ranks of 6: the middle one is split, and at times a rank has no row of the task.
    options = {"per_device_train_batch_size": 6, "per_device_eval_batch_size": 6, "max_completion_length": 6}
    ranking = as_function(replace(rewards.judge(judges.letters, mode="rank").spec, tasks=frozenset("a")))
    args = make_config(
        folder / "ours", log_reward_text=True, task_column="task", max_steps=4, learning_rate=0.05, **options
    )
    trainer = MultiAdvTrainer(model, [ranking, rewards.token_count()], args, rows, rows)
    trainer.train()
    seen["ours"], seen["wins"] = judges.CASES.copy(), trainer.evaluate()["eval_rewards/judge/mean"]
    judges.CASES.clear()
    args = make_config(folder / "stock", GRPOConfig, max_steps=1, **options)
    GRPOTrainer(model, rewards.judge(judges.letters, mode="rank"), args, rows).train()
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen | {"stock": judges.CASES}))
