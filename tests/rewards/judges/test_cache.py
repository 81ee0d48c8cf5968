import inspect
import json
from functools import partial
from hashlib import sha256

import pytest

from trl_multiadv.rewards import judge


class Fixed:
    def __init__(self, score):
        self.settings = {"score": score}

    def __call__(self, messages):
        return self.settings["score"]


def ask(fixed, messages):
    return fixed(messages)


KINDS = {
    "instance": Fixed,
    "method": lambda score: Fixed(score).__call__,
    "closure": lambda score: lambda messages: score,
    "default": lambda score: lambda messages, score=score: score,
    "partial": lambda score: partial(ask, Fixed(score)),
    "one line": lambda score: {1: lambda messages: 1, 9: lambda messages: 9}[score],
}


@pytest.mark.parametrize("kind", KINDS)
def test_judges_that_share_a_cache_get_their_own_verdicts(tmp_path, kind):
    scores = [judge(KINDS[kind](score), cache=tmp_path / "cache")(completions=["x"]) for score in (1, 9, 1)]
    assert scores == [[0.1], [0.9], [0.1]] and len((tmp_path / "cache").read_text().splitlines()) == 2


asked = []


def plain(messages):
    asked.append(messages)
    return {"score": 2, "reason": "x" * 10**6}


@pytest.mark.parametrize(("stored", "expected"), [(7, 0.7), (70, 0.2), (None, 0.2)])
def test_a_plain_functions_stored_verdict_holds_unless_it_is_none(tmp_path, stored, expected):
    judge(plain)(completions=["x"])
    key = sha256(json.dumps([inspect.getsource(plain), asked[-1]]).encode()).hexdigest()
    (path := tmp_path / "cache").write_text(
        json.dumps({"format_version": 1, "question": key, "verdict": stored, "reason": ""}) + "\n"
    )
    assert judge(plain, cache=path)(completions=["x"]) == [expected] and path.stat().st_size < 3000
