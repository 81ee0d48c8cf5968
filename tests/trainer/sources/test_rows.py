import pytest
from datasets import Dataset

from tests.trainer.helpers import trained
from trl_multiadv.analysis.report import write_report
from trl_multiadv.runs.reward_log import read_groups

ROWS = Dataset.from_list([{"prompt": f"<q{row}>", "solvable": row % 4 > 0} for row in range(8)])
OPTIONS = {"dataset": ROWS, "max_completion_length": 1, "max_steps": 4, "log_reward_text": True}


def correct(completions, solvable, **columns):
    assert not any(name.startswith("_") for name in columns)
    return [float(each and place % 2) for place, each in enumerate(solvable)]


@pytest.mark.parametrize("dynamic_sampling", [False, True])
def test_the_log_has_each_groups_row(tiny_model, tmp_path, dynamic_sampling):
    trained(tiny_model, tmp_path, [correct], dynamic_sampling=dynamic_sampling, **OPTIONS)
    groups = list(read_groups(tmp_path))
    assert len(groups) == 16 and all(group["prompt"] == f"<q{group['row']}>" for group in groups)


def test_the_report_lists_the_prompts_that_were_never_solved(tiny_model, tmp_path):
    trained(tiny_model, tmp_path, [correct], **OPTIONS)
    section = write_report(tmp_path).read_text().partition('id="unsolved"')[2].partition("</section>")[0]
    assert "never rose above 0, while it did on 6." in section and section.count("0 of 8") == 2
    assert "&lt;q0&gt;" in section and "&lt;q4&gt;" in section and "&lt;q1" not in section
