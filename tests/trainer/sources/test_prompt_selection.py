from collections import Counter

import pytest
import torch
from datasets import Dataset

from tests.trainer.distributed.launching import finish, start
from tests.trainer.helpers import logged, make_trainer, trained, weights_of
from trl_multiadv.analysis.report import write_report
from trl_multiadv.runs.reward_log import read_groups

ROWS = Dataset.from_list(
    [{"prompt": f"<q{row}>", "teaches": row % 4 == 0, "task": "ab"[row // 16]} for row in range(32)]
)
OPTIONS = {"dataset": ROWS, "prompt_selection": "correct", "max_completion_length": 1, "learning_rate": 1e-4}
OPTIONS |= {"per_device_train_batch_size": 32, "log_reward_text": True}


def correct(completions, teaches, **columns):
    """Half right on one row in four, and always wrong on the others."""
    assert not any(name.startswith("_") for name in columns)
    return [float(each and place % 2) for place, each in enumerate(teaches)]


def teaches(teaches, **_):
    return [float(each) for each in teaches]


def test_it_draws_the_prompts_that_teach_while_means_and_shares_stay_those_of_the_data(tiny_model, tmp_path):
    mixed = {"task_column": "task", "task_shares": {"a": 3, "b": 1}, "max_steps": 40}
    trainer = trained(tiny_model, tmp_path, [correct, teaches], **OPTIONS | mixed)
    groups = list(read_groups(tmp_path))
    assert all(group["prompt"] == f"<q{group['row']}>" for group in groups)
    assert Counter(group["task"] for group in groups) == {"a": 240, "b": 80}
    assert len({group["row"] for group in groups}) == 32
    assert sum(group["row"] % 4 == 0 for group in groups[160:]) / 160 > 0.5
    assert sum(logged(trainer, "rewards/teaches/mean")) / 40 == pytest.approx(0.25, abs=0.1)

    page = write_report(tmp_path).read_text()
    assert "never rose above 0, while it did on 8." in page and "Row 4<" not in page
    assert "&lt;q" in page.partition('id="unsolved"')[2].partition("</section>")[0] and "<q1" not in page


def test_it_resumes_exactly_and_forgets_what_was_of_other_rows(tiny_model, tmp_path, caplog):
    options = OPTIONS | {"rewards": [correct], "max_steps": 9, "save_strategy": "steps", "save_steps": 6}
    whole = trained(tiny_model, tmp_path / "whole", **options)
    (resumed := make_trainer(tiny_model, tmp_path / "resumed", **options)).train(tmp_path / "whole/checkpoint-6")
    assert list(read_groups(tmp_path / "resumed")) == list(read_groups(tmp_path / "whole"))[48:]
    assert torch.equal(weights_of(resumed), weights_of(whole))

    fewer = options | {"dataset": ROWS.select(range(24))}
    make_trainer(tiny_model, tmp_path / "fewer", **fewer).train(tmp_path / "whole/checkpoint-6")
    assert "prompt_selection starts afresh" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt_selection": "corect"}, "Did you mean 'correct'"),
        ({"per_device_train_batch_size": 4}, "this batch has only one"),
        ({"dynamic_sampling": True}, "Both choose the prompts"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        make_trainer("no/model", tmp_path, [correct], **OPTIONS | changes)


@pytest.mark.long
def test_two_ranks_choose_the_same_rows_for_a_group_that_they_share(tiny_model, tmp_path):
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    logged_prompts = [f"<q{group['row']}>" for group in read_groups(tmp_path) for _ in range(4)]
    assert [
        prompt for halves in zip(first, second, strict=True) for half in halves for prompt in half
    ] == logged_prompts
    assert max(Counter(logged_prompts).values()) > 4 * 4


if __name__ == "__main__":
    import sys

    def seen(prompts, **_):
        batches.append(prompts)
        return [0.0] * len(prompts)

    batches, split = [], {"per_device_train_batch_size": 10, "max_steps": 20}
    rank = trained(sys.argv[1], sys.argv[2], [correct, seen], **OPTIONS | split)
    assert rank.args.world_size == 2
    torch.save(batches, f"{sys.argv[2]}/{rank.args.process_index}.pt")
