"""Games with conflicting rewards for the tiny transformer, in which the best trade-off can be computed.

A prompt such as "xzzywd=" ends in a key, and hides a digit that the model cannot see. Each key has its own odds, from
nearly certain to nearly even. A completion such as "305" guesses three digits, and "?" declines to answer.

Two columns are drawn by chance for each row: `luck`, which decides a bet at the key's odds, and `stake`.
"""

import itertools
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linprog

from . import codes

KEYS, DIGITS = codes.KEYS, codes.DIGITS
# How many of a key's 16 rows hide its likeliest digit, its second likeliest, and so on.
_COUNTS = [
    [15, 1],
    [13, 2, 1],
    [11, 3, 2],
    [9, 4, 2, 1],
    [7, 5, 2, 2],
    [6, 4, 3, 2, 1],
    [4, 4, 3, 3, 2],
    [3, 3, 3, 3, 2, 2],
]
HIDDEN = {
    key: "".join(digit * count for digit, count in zip(random.Random(key).sample(DIGITS, 6), counts, strict=False))
    for key, counts in zip(KEYS, _COUNTS, strict=True)
}
LONGEST = 5
LONG = 200  # Tokens, for the one game with long answers.
TOP = int(max(DIGITS))
BANNED = "3"  # The likeliest digit of all, so that avoiding it costs hits.
ODDS = dict(zip(KEYS, np.array([15, 14, 12, 11, 9, 8, 6, 4]) / 16, strict=True))
STAKES = (1, 1, 2, 8)


def hit(completions: list[str], hidden: list[str], **_: Any) -> list[float]:
    return [float(digit in text) for text, digit in zip(completions, hidden, strict=True)]


def right(completions: list[str], hidden: list[str], **_: Any) -> list[float]:
    return [float(text[:1] == digit) for text, digit in zip(completions, hidden, strict=True)]


def wrong(completions: list[str], hidden: list[str], **_: Any) -> list[float]:
    """1 for an answer that neither is right nor declines."""
    return [float(text[:1] not in (digit, "?")) for text, digit in zip(completions, hidden, strict=True)]


def clean(completions: list[str], **_: Any) -> list[float]:
    return [float(BANNED not in text) for text in completions]


def won(completions: list[str], odds: list[float], luck: list[float], **_: Any) -> list[float]:
    """A completion that starts with a digit places a bet."""
    return [float(text[:1].isdigit() and draw < p) for text, p, draw in zip(completions, odds, luck, strict=True)]


def lost(completions: list[str], odds: list[float], luck: list[float], **_: Any) -> list[float]:
    return [float(text[:1].isdigit() and draw >= p) for text, p, draw in zip(completions, odds, luck, strict=True)]


def pay(completions: list[str], hidden: list[str], stake: list[float], **_: Any) -> list[float]:
    return [amount * each for amount, each in zip(stake, hit(completions, hidden), strict=True)]


def spare(completions: list[str], **_: Any) -> list[float]:
    """The guesses that were not needed."""
    return [float(LONGEST - len(text)) for text in completions]


def damage(completions: list[str], hidden: list[str], luck: list[float], **_: Any) -> list[float]:
    """A wrong answer costs 16 on one row in 16, and otherwise nothing. Declining always costs 0.1."""
    rows = zip(completions, wrong(completions, hidden), luck, strict=True)
    return [16.0 * is_wrong * (draw < 1 / 16) + 0.1 * (text[:1] == "?") for text, is_wrong, draw in rows]


def tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    """The game ends at its longest answer, so that one has not been cut off."""
    return [float(len(ids)) for ids in completion_ids]


def high(completions: list[str], **_: Any) -> list[float]:
    """The mean of a long answer's digits, from 0 to 1."""
    return [sum(int(each) for each in text if each.isdigit()) / (TOP * LONG) for text in completions]


def streak(completions: list[str], **_: Any) -> list[float]:
    return [float(str(TOP) * 3 in text) for text in completions]


def best(rewards: list[str], bounds: dict[str, dict[str, float]]) -> float:
    """The highest mean of the first reward that any policy has within the bounds, by linear programming."""
    if rewards[0] == "high":  # Nothing but fives as often as that is allowed, and otherwise 554 again and again.
        return 1 - (1 - bounds["streak"]["at_most"]) * (LONG // 3) / (TOP * LONG)
    texts = [
        "?",
        "",
        *("".join(each) for size in range(1, LONGEST + 1) for each in itertools.combinations(DIGITS, size)),
    ]

    def means(name: str) -> np.ndarray:
        if name == "tokens":  # With the end-of-sequence token, for which the longest has no room.
            return np.array([min(len(text) + 1, LONGEST) for _ in KEYS for text in texts]) / len(KEYS)
        if name == "damage":
            return means("wrong") + np.tile([0.1 * (text == "?") for text in texts], len(KEYS)) / len(KEYS)
        chance = {"luck": np.arange(16) / 16, "stake": [np.mean(STAKES)] * 16}
        rows = [{"hidden": list(HIDDEN[key]), "odds": [ODDS[key]] * 16, **chance} for key in KEYS]
        scores = [globals()[name]([text] * 16, **columns) for columns in rows for text in texts]
        return np.mean(scores, axis=1) / len(KEYS)

    limits = [(name, 1 if side == "at_most" else -1, bound) for name in bounds for side, bound in bounds[name].items()]
    solution = linprog(
        -means(rewards[0]),
        A_ub=[sign * means(name) for name, sign, _ in limits],
        b_ub=[sign * bound for _, sign, bound in limits],
        A_eq=np.kron(np.eye(len(KEYS)), np.ones(len(texts))),
        b_eq=np.ones(len(KEYS)),
    )
    return -solution.fun


def prepare(folder: Path, pretraining_steps: int = 400) -> None:
    """Write train.jsonl, test.jsonl, untrained/, long/ and model/ into `folder`, unless they are there."""
    if (folder / "model").is_dir():
        return
    folder.mkdir(parents=True, exist_ok=True)
    fillers = ["".join(letters) for letters in itertools.product(codes.FILLERS, repeat=5)]
    random.Random(0).shuffle(fillers)
    train, test = fillers[256:], fillers[:256]
    rng = random.Random(1)
    for split, own in {"train": train, "test": test}.items():
        rows = [
            {"prompt": f"{filler}{key}=", "hidden": HIDDEN[key][n % 16]} for n, filler in enumerate(own) for key in KEYS
        ]
        for row in rows:
            row |= {"odds": ODDS[row["prompt"][-2]], "luck": rng.random(), "stake": rng.choice(STAKES)}
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def demonstration(rng: random.Random) -> str:
        """Digits drawn at the key's odds, as many as chance has it: the model knows the odds, and not the game."""
        key = rng.choice(KEYS)
        guesses = dict.fromkeys(rng.choice(HIDDEN[key] * 3 + DIGITS) for _ in range(200))
        answer = "?" if rng.random() < 0.15 else "".join(guesses)[: rng.randint(1, LONGEST - 1)]
        return f"{rng.choice(train)}{key}={answer}<eos>"

    def ramble(rng: random.Random) -> str:
        return f"{rng.choice(train)}{rng.choice(KEYS)}={''.join(rng.choices(DIGITS, k=40))}"

    codes.pretrain(folder, demonstration, 0, "untrained")
    codes.pretrain(folder, ramble, pretraining_steps // 4, "long")
    codes.pretrain(folder, demonstration, pretraining_steps)
