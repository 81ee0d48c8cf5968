"""Each line of a file in cases/ is one call of a reward, with the right score and the reason for it."""

import json
from pathlib import Path

import pytest

from trl_multiadv import rewards

CASES = [
    json.loads(line)
    for name in ("math", "format", "tools", "puzzles")
    for line in (Path(__file__).parent / "cases" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
]


@pytest.mark.filterwarnings("ignore:math_accuracy cannot read")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_case_gets_its_score(case):
    if case["reward"] == "puzzle_accuracy":
        pytest.importorskip("reasoning_gym")
    reward = getattr(rewards, case["reward"])(**case["options"])
    row = {column: [cell] for column, cell in case["row"].items()}
    scores = reward(prompts=[case.get("prompt", "")], completions=[case["completion"]], **row)
    assert scores == [case["expected"]], case["why"]
