import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from tests.trainer.helpers import logged, low, trained


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda: 1 / 0, r"raised ZeroDivisionError in step 1 \(.*test_scoring.py, line \d+\)"),
        (lambda: [0.0] * 3 + [float("inf")] * 13, "returned inf for completion 3 of step 1"),
        (lambda: [1e39] * 16, "returned inf for completion 0 of step 1"),
        (lambda: [0.0] * 15, "returned 15 values for 16 completions"),
        (lambda: 1.0, "returned float in step 1"),
        (lambda: None, "returned NoneType in step 1"),
        (lambda: ["1"] * 16, "returned '1' for completion 0"),
    ],
)
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_failing_reward_is_named(tiny_model, tmp_path, result, message, asynchronous):
    def length(**_):
        return result()

    async def length_async(**_):
        return result()

    with pytest.raises(ValueError, match=f"Reward 'length(_async)?' {message}"):
        trained(tiny_model, tmp_path, [low, length_async if asynchronous else length])


def test_a_failing_reward_model_is_named(tiny_model, tmp_path):
    judge = AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1)
    judge.register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ValueError, match=r"Reward model 'tiny-model\d+' raised ZeroDivisionError"):
        trained(tiny_model, tmp_path, [low, judge])


@pytest.mark.parametrize("values", [torch.ones(16), np.ones(16, dtype=bool), [True] * 16, [torch.tensor(1)] * 16])
def test_arrays_and_booleans_are_rewards(tiny_model, tmp_path, values):
    assert logged(trained(tiny_model, tmp_path, [lambda **_: values], max_steps=1), "reward") == [1]
