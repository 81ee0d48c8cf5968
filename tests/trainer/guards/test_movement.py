import json

import pytest

from tests.trainer.helpers import low, trained


def constant(completions, **_):
    return [1.0] * len(completions)


def notices(model, folder, reward=low, **options):
    trained(model, folder, [reward], **{"max_steps": 11} | options)
    found = json.loads((folder / "warnings.json").read_text())["warnings"]
    return [(each["step"], each["message"]) for each in found if "barely moved" in each["message"]]


@pytest.mark.parametrize(("options", "step"), [({}, 2), ({"warmup_steps": 3}, 5)])
def test_a_rate_that_is_too_low_is_named_after_a_tenth_of_the_run(tiny_model, tmp_path, options, step):
    ((when, message),) = notices(tiny_model, tmp_path, learning_rate=1e-6, **options)
    assert when == step and "higher learning_rate than 1e-06" in message


@pytest.mark.parametrize("rate", [0.0, 1e-2])
def test_a_model_that_moves_or_is_meant_not_to_gets_no_warning(tiny_model, tmp_path, rate):
    assert notices(tiny_model, tmp_path, learning_rate=rate) == []


def test_the_rate_is_not_blamed_for_rewards_that_never_vary(tiny_model, tmp_path):
    assert "is not the cause" in notices(tiny_model, tmp_path, constant, max_steps=1)[0][1]
