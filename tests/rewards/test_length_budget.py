import pytest

from trl_multiadv.rewards import length_budget


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 1, 1, 1, 0]),
        ({"penalty": True}, [0, 0, 0, 0, -1]),
        ({"soft": True}, [1, 0.5, 0.25, 0, 0]),
        ({"soft": True, "free_tokens": 4, "penalty": True}, [0, 0, -0.5, -1, -1]),
    ],
)
def test_lengths_0_4_6_8_9_against_a_budget_of_8(options, expected):
    ids = [[7] * length for length in (0, 4, 6, 8, 9)]
    assert length_budget(8, **options)(completions=[""] * 5, completion_ids=ids) == expected


def test_characters_are_never_counted_in_place_of_tokens():
    with pytest.raises(ValueError, match="completion_ids"):
        length_budget(8)(completions=["text"])
