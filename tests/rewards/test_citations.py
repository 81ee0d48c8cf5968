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
        ("[1] [1] [1] [1] [3]", 1 / 2),
        ('"Water boils" [2]. It does [1].', 2 / 3),
        ('"Water boils at 10" [1]', 1 / 2),
        ('It boils [1]. Some say "never".', 1 / 2),
        ('No sources, but "Water boils".', 0),
        ("See [a link](page) and `x[7]` [1].", 1),
        ("", 0),
    ],
)
def test_share_of_claims_that_hold(completion, expected):
    assert citations()(completions=[completion], sources=[TEXTS]) == [pytest.approx(expected)]


def test_forms_of_the_sources():
    forms = [{"doc-a": TEXTS[0], "doc-b": None}, [{"id": "doc-a", "text": TEXTS[0]}], json.dumps({"doc-a": TEXTS[0]})]
    assert citations()(completions=['"boils" [doc-a] [doc-b]'] * 3, sources=forms) == [pytest.approx(2 / 3)] * 3


def test_bad_sources_give_none():
    with pytest.warns(UserWarning, match="column 'sources'"):
        assert citations()(completions=["[1]"], sources=[[1, 2]]) == [None]
