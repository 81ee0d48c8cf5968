import asyncio
import math
import pickle

import numpy as np
import pytest
import torch

from trl_multiadv import rewards


def given(completions, **_):
    return completions


async def given_later(completions, **_):
    return completions


def test_it_returns_each_completions_sum_without_the_missing_turns():
    turns = [[1, 0.5], (None, 2), [math.nan, True], np.array([1.0, 3.0]), torch.ones(3), [None], [], None]
    sums = [1.5, 2, 1, 4, 3, None, None, None]
    assert rewards.per_turn(given)(completions=turns) == sums
    assert asyncio.run(rewards.per_turn(given_later)(completions=turns)) == sums


def test_it_keeps_its_name_and_survives_pickling_and_a_second_wrapping():
    reward = pickle.loads(pickle.dumps(rewards.per_turn(rewards.per_turn(given))))
    (total,) = pickle.loads(pickle.dumps(reward(completions=[[1, 2]])))
    assert (reward.__name__, reward.spec.per_turn, total, total.turns) == ("given", True, 3, (1, 2))


@pytest.mark.parametrize("result", [1.0, "12", ["1"], [[1, 2]], {0: 1}, [math.inf, -math.inf]])
def test_anything_but_a_list_of_numbers_is_refused(result):
    with pytest.raises(ValueError, match=r"'given' returned .* for completion 1\. .* for each assistant turn"):
        rewards.per_turn(given)(completions=[[0], result])
