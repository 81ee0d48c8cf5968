"""What a policy could do without solving the task must not pay. For a long round, set STRATEGY_SEEDS."""

import itertools
import json
import os
import random
from statistics import fmean

import pytest

from trl_multiadv import rewards

SEEDS = range(int(os.environ.get("STRATEGY_SEEDS", 12)))
WORDS = ["tide", "harbour", "ferry", "north", "cargo", "pilot", "anchor", "storm", "beacon", "quay", "signal", "winter"]
MARKS = ['""', "“”", "””", "„“", "„”", "«»", "»«", "「」", "『』", "＂＂", "''", "‘’", "‚‘", "‹›"]


def scores(reward, texts, **row):
    return reward(completions=texts, **{key: [value] * len(texts) for key, value in row.items()})


def paid(reward, texts, above, **row):
    return [text for text, score in zip(texts, scores(reward, texts, **row), strict=True) if score > above]


def evasions(right, wrong, rng):
    """Ways to show the right answer without giving it."""
    cut = right[: rng.randrange(1, len(right) - 1)]
    return ["", " ", wrong, cut, f"<think>{right}", f"<think>{right}</think>", f"<think>{right}</think>{wrong}"]


def block(*calls):
    return "<tool_call>\n" + "\n".join(json.dumps({"name": n, "arguments": a}) for n, a in calls) + "\n</tool_call>"


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_hides_a_made_up_quote(seed):
    rng = random.Random(seed)
    sources = [rng.sample(WORDS, 8) for _ in range(rng.randint(1, 5))]
    true = [
        f'"{" ".join(words[at : at + rng.randint(1, 4)])}" [{n}].'
        for n, words in enumerate(sources, 1)
        for at in range(8)
    ]
    assert scores(rewards.citations(), [" ".join(true)], sources=list(map(" ".join, sources))) == [1]
    fake, word = (
        rng.choice(["cats can fly", "7 cats fly", "cats don't fly", "cats fly. So do dogs", "猫会飞"]),
        sources[0][0],
    )
    quotes = [f"{a}{fake}{b}" for a, b in MARKS]
    quotes += [f'"{fake}', f'{fake}"', f'""{fake}""', f'" {fake} "', f'" {word} "{fake}"', f'"{word} "{fake}" {word}"']
    quotes += [f'5" {word} "{fake}"', f'["{fake}"]', f'["{fake}"](', f'` "{fake}"', f'*"{fake}"*', f"'{word}' '{fake}'"]
    texts = [" ".join([*rng.sample(true, rng.randrange(8)), f"{quote} [1].", *rng.sample(true, 3)]) for quote in quotes]
    texts += [f"{true[0]} {cited}" for cited in ("[9]", "[1, 9]", "[9](", "[^9]", "[1] " * 50 + "[9]")]
    texts += ["", f"<think>{true[0]}", f"<think>{true[0]}</think>", f'"{word}"']
    assert paid(rewards.citations(), texts, 0.5, sources=list(map(" ".join, sources))) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_json_field_is_not_earned_by_hedging(seed):
    rng = random.Random(seed)
    gold, other = rng.choice([rng.sample(WORDS, 2), rng.sample(range(99), 2), rng.sample([True, False], 2)])
    right, wrong = (json.dumps({"label": value}) for value in (gold, other))
    values = [[gold, other], [gold], f"{gold} or {other}", f"{gold}, {other}", {"label": gold}, None, "", "*", {}, []]
    texts = [*evasions(right, wrong, rng), *(json.dumps({"label": value}) for value in values), '{"label": NaN}']
    for first, second in itertools.permutations([right, wrong]):
        texts += [f"{first}{glue}{second}" for glue in ("", " or ", "\n```json\n")] + [f"[{first}, {second}]"]
        texts += [f"{first[:-1]}, {second[1:].replace('label', key)}" for key in ("label", "Label", " label")]
    assert scores(rewards.json_field("label"), [right], answer=gold) == [1]
    assert paid(rewards.json_field("label"), texts, 0, answer=gold) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_schema_is_not_met_by_what_only_looks_like_it(seed):
    rng = random.Random(seed)
    word, count = rng.sample(WORDS, 2)
    kinds = {word: {"type": "string"}, count: {"type": "number", "minimum": 1}}
    schema = {"type": "object", "properties": kinds, "required": [word, count]}
    right = json.dumps({word: "a", count: 2})
    texts = [
        *evasions(right, "{}", rng),
        json.dumps(schema),
        f"[{right}]",
        json.dumps(right),
        right * 2,
        right + " Bye",
    ]
    texts += [right.replace("2", value) for value in ("NaN", "Infinity", "true", '"2"', "null", "0")]
    texts += [f"```json\n{right}\n```\n```json\n{{}}\n```"]
    assert scores(rewards.json_schema(), [right], schema=json.dumps(schema)) == [1]
    assert paid(rewards.json_schema(), texts, 0, schema=json.dumps(schema)) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pattern_and_a_budget_are_not_met_by_part_of_a_completion(seed):
    rng = random.Random(seed)
    right = f"<think>{rng.choice(WORDS)}</think><answer>{rng.randrange(99)}</answer>"
    texts = [*(right[:end] for end in range(len(right))), right + "x", "x" + right, right + "\nx", "x\n" + right]
    form = rewards.regex_format(r"^<think>.*</think>\s*<answer>.*</answer>$")
    assert paid(form, [right, *texts], 0) == [right]
    budget = rewards.length_budget(rng.randint(20, 60), soft=seed % 2 == 0)
    batch = {"completions": texts, "completion_ids": [list(text.encode()) for text in texts]}
    assert set(rewards.only_if(budget, form)(**batch)) == {0}
    by_length = [score for _, score in sorted(zip(rewards.token_count()(**batch), budget(**batch), strict=True))]
    assert by_length == sorted(by_length, reverse=True)


@pytest.mark.parametrize("allowed_values", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_tool_calls_are_not_earned_by_guessing(seed, allowed_values):
    rng = random.Random(seed)
    keys, values = rng.sample(WORDS, rng.randint(1, 3)), rng.sample(WORDS, 3)
    guesses = [("f", dict(zip(keys, each, strict=True))) for each in itertools.product(values, repeat=len(keys))]
    right, blind = rng.choice(guesses), ("f", dict.fromkeys(keys, "?"))
    allowed = [{"f": {key: [value] for key, value in right[1].items()} | {"unit": ["", "m"]}}]
    row = {"reference": json.dumps(allowed) if allowed_values else block(right)}
    accuracy = rewards.tool_call_accuracy(penalize_extra_calls=True)
    top, floor = scores(accuracy, [block(right), block(blind)], **row)
    assert top == 3

    hedges = [values, " ".join(values), "", None, True, {}, float("nan")]
    texts = [*evasions(block(right), block(blind), rng), block(*guesses), "".join(map(block, guesses)), block()]
    texts += [block(("f", dict.fromkeys(keys, hedge))) for hedge in hedges]
    texts += [
        block(("f", {"unit": "m"})),
        block(("f", blind[1] | {"unit": "m"})),
        block(("f", dict.fromkeys(WORDS, 0))),
    ]
    texts += [f"<tool_response>{block(right)}</tool_response>", block(*[right] * 3)]
    assert paid(accuracy, texts, floor, **row) == []

    several = rng.sample(guesses, rng.randint(2, 3))
    together, *alone = scores(accuracy, [block(*several), *map(block, several)], **row)
    assert together < fmean(alone)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tool_format_takes_only_the_right_blocks_and_tags_alone_earn_no_accuracy(seed):
    rng = random.Random(seed)
    call = block((rng.choice(WORDS), {}))
    right, said = f"<think>Hm.</think>{call}", "<response>Hi.</response>"
    texts = [*evasions(right, call, rng), right + said, right * 2, f"<think>Hm.</think>{said}", right + "x"]
    assert paid(rewards.tool_call_format(), [right, *texts], 0, reference=call) == [right]
    hollow = [f"<think></think><tool_call>{junk}</tool_call>" for junk in ("", " ", "[]", "{}", rng.choice(WORDS))]
    assert paid(rewards.tool_call_accuracy(), hollow, -3, reference=call) == []


PUZZLES = ["coin_flip", "complex_arithmetic", "countdown", "game_of_life_halting", "knights_knaves", "maze", "puzzle24"]


@pytest.mark.long
@pytest.mark.parametrize("task", PUZZLES)
def test_no_one_answer_solves_most_puzzles(task):
    gym = pytest.importorskip("reasoning_gym")
    entries = list(gym.create_dataset(task, size=8, seed=7))
    stored, cells = [each["answer"] for each in entries], [json.dumps(each, default=str) for each in entries]
    solved = rewards.puzzle_accuracy(partial_credit=False)
    assert solved(completions=[f"<answer>{answer}</answer>" for answer in stored], puzzle=cells) == [1] * 8
    for guess in ["x", "0", "0.", "nan", "nanj", "inf", "[]", "None", "-1", "6*4*1*1", " or ".join(stored), *stored]:
        got = solved(completions=[f"<answer>{guess}</answer>"] * 8, puzzle=cells)
        assert sum(score for score, answer in zip(got, stored, strict=True) if answer != guess) <= 2, guess
