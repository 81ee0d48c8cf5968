import json

import pytest

from trl_multiadv.rewards import citations

TEXTS = ["Water boils at 100 degrees.", "Ice is less\ndense than water."]


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ("It boils [1].", 1),
        ('It says "water boils at 100 degrees." [1] And “less dense” [1, 2].', 1),
        ('As [2] says, "Ice is less dense".', 1),
        ("It boils [3].", 0),
        ("It boils [1][3].", 1 / 2),
        ("So [1] [1] [1] [1] [3]", 1 / 2),
        ('"Water boils" [2]. It does [1].', 1 / 2),
        ('"Ice burns" [2]. "Ice" [2]. "Is less" [2]. "Water" [1].', 1 / 2),
        ('"Ice burns" [2], and "ice sings" [4].', 1 / 4),
        ("« Water boils », „water boils“ and ‘water boils’ [1].", 1),
        ("It's the chemists' view that in the '90s a 5\" pot boiled [1].", 1),
        ("'Water doesn't boil' [1].", 1 / 2),
        ('"Water never boils [1].', 1 / 2),
        ('"Water boils at 10" [1]', 1 / 2),
        ('It boils [1]. Some say "never".', 1 / 2),
        ('No sources, but "Water boils".', 0),
        ("See [a link](page) and `x[7]` [1].", 1),
        ("", 0),
    ],
)
def test_each_false_claim_lowers_the_score_and_true_ones_do_not_make_up_for_it(completion, expected):
    assert citations()(completions=[completion], sources=[TEXTS]) == [pytest.approx(expected)]


def test_forms_of_the_sources():
    forms = [{"doc-a": TEXTS[0], "doc-b": None}, [{"id": "doc-a", "text": TEXTS[0]}], json.dumps({"doc-a": TEXTS[0]})]
    assert citations()(completions=['"boils" [doc-a] [doc-b]'] * 3, sources=forms) == [1 / 2] * 3


def test_bad_sources_give_none():
    with pytest.warns(UserWarning, match="column 'sources'"):
        assert citations()(completions=["[1]"], sources=[[1, 2]]) == [None]
