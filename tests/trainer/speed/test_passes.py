import pytest
import torch

from trl_multiadv.trainer.speed.passes import fill, rows_of, spread


def rows(packed):
    """Prompts of 6, 2, 6 and 2 tokens, of which the equal ones are the same, and completions of 4, 1, 2 and 3."""
    ids = torch.tensor(
        [[1] * 6 + [9] * 4, [0] * 4 + [2, 2, 9, 0, 0, 0], [1] * 6 + [9, 9, 0, 0], [0] * 4 + [2, 2, 9, 9, 9, 0]]
    )
    return rows_of(ids, (ids > 0).long(), 4, packed)


def numbers(passes):
    return [[row.number for row in each] for each in passes]


@pytest.mark.parametrize(
    ("budget", "packed", "expected"),
    [
        (18, True, [[0, 2, 1, 3]]),
        (17, True, [[0, 2, 1], [3]]),
        (11, True, [[0], [2, 1], [3]]),
        (1, True, [[0], [2], [1], [3]]),
        (40, False, [[1, 2, 3, 0]]),
        (39, False, [[1, 2, 3], [0]]),
    ],
)
def test_a_packed_prompt_counts_once_in_a_pass_and_padding_counts_otherwise(budget, packed, expected):
    assert numbers(fill(rows(packed), budget, packed)) == expected


@pytest.mark.parametrize(("count", "expected"), [(2, [[0, 2], [1, 3]]), (5, [[0], [2], [1], [3], []])])
def test_passes_are_as_even_and_as_many_as_asked(count, expected):
    assert numbers(spread(rows(True), 17, True, count)) == expected
