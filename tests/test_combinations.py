from pathlib import Path

import pytest

from tests.trainer.helpers import make_config
from trl_multiadv.combinations import CLASHES, F, refuse_clashes
from trl_multiadv.rewards.base import specs_of
from trl_multiadv.trainer.options.checks import check_setup

PAGE = Path(__file__).parents[1] / "docs" / "trainer.md"


def manual_table():
    rows = ["| this | cannot take | why |", "|---|---|---|"]
    for first, others, reason in CLASHES:
        why = reason.format("it", "it", reward="the reward", named="the reward")
        why = "It" + why[2:] if why.startswith("it ") else why
        rows.append(f"| {first.value} | {'; '.join(other.value for other in others)} | {why} |")
    return "\n".join(rows)


def test_the_manual_has_the_table():
    assert manual_table() in PAGE.read_text(), f"Put this into {PAGE.name}:\n\n{manual_table()}"


def test_features_of_single_rewards_clash_only_in_the_same_reward():
    refuse_clashes({F.TARGET: {"a": "a target"}, F.WEIGHT: {"b": "a weight"}})
    with pytest.raises(ValueError, match=r"^a target cannot take a weight\. The target steers 'a'"):
        refuse_clashes({F.TARGET: {"a": "a target"}, F.WEIGHT: {"a": "a weight"}})


def test_only_a_reward_that_is_not_divided_can_be_corrected(tmp_path):
    def check(estimator, reward, **options):
        args = make_config(tmp_path, estimator=estimator, estimator_kwargs=options, reward_noise={reward: {}})
        check_setup(args, specs_of([], ["judge", "other"]))

    check("advantage_sum", "judge", scale=["none", "group"])
    for estimator, reward, options in [
        ("advantage_sum", "other", {"scale": ["none", "group"]}),
        ("gdpo", "judge", {"scale": "none"}),
        ("reinforce_plus_plus", "judge", {}),
    ]:
        with pytest.raises(ValueError, match="cancels the correction"):
            check(estimator, reward, **options)
    with pytest.raises(ValueError, match="cannot take the negative values"):
        check("maxrl", "judge")
