"""TRL's real tool loop with a scripted model, and per-turn credit as a plain loop over tokens."""

import torch
from datasets import Dataset

from docs.examples.lock.prepare import make_tokenizer
from tests.trainer.helpers import Recorder, make_trainer
from trl_multiadv import compute_advantages, rewards

TOKENIZER = make_tokenizer()
END, ASSISTANT = TOKENIZER.convert_tokens_to_ids(["<end>", "<assistant>"])
SCRIPT = ["Done", "DoneDone", "<press key=1/>", "<press key=2/>", "a<press key=3/>", "<press key=4/>"]


def press(key: str) -> str:
    """Press a key.

    Args:
        key: The key.
    """
    return "a" * int(key)


def turns_in(ids):
    """The positions of each assistant turn's tokens."""
    turns, writing = [[]], True
    for position, token in enumerate(ids):
        if writing:
            turns[-1].append(position)
            writing = token != END
        elif token == ASSISTANT:
            turns.append([])
            writing = True
    return [turn for turn in turns if turn]


def key_value(completion_ids, **_):
    def score(text):
        return None if "4" in text else sum(int(letter) for letter in text if letter.isdigit()) / 10

    return [[score(TOKENIZER.decode([ids[i] for i in turn])) for turn in turns_in(ids)] for ids in completion_ids]


def length(completion_ids, **_):
    return [None if len(ids) == 3 else float(len(ids) % 5) for ids in completion_ids]


REWARDS, WEIGHTS = (rewards.per_turn(key_value), length), [2.0, 0.5]


def agent(model, folder, functions=REWARDS, script=SCRIPT, extra=None, **options):
    """Each turn is drawn from `script` with torch's generator, which checkpoints hold."""
    chats = Dataset.from_dict({"prompt": [[{"role": "user", "content": letter}] for letter in "abcdef"]})
    extra = {"tools": [press], "processing_class": make_tokenizer(), **(extra or {})}
    settings = {"max_completion_length": 60, "max_tool_calling_iterations": 3, "max_steps": 1, "trainer": Recorder}
    settings |= {"reward_weights": WEIGHTS} if functions is REWARDS else {}
    trainer = make_trainer(model, folder, functions, chats, extra=extra, **settings | options)

    def generate(input_ids, **_):
        texts = [script[index] + "<end>" for index in torch.randint(len(script), (len(input_ids),))]
        return torch.cat(
            [input_ids, torch.tensor(TOKENIZER(texts, padding=True, padding_side="right").input_ids).to(input_ids)], 1
        )

    trainer.model.generate = generate
    return trainer


def plain_loop(completions, estimator, size=4):
    """The advantage of each token of each completion under REWARDS."""
    steps, whole = key_value(completions), length(completions)
    expected = [[0.0] * len(ids) for ids in completions]
    for turn in range(max(map(len, steps))):
        table = []
        for own, total in zip(steps, whole, strict=True):
            ahead = [value for value in own[turn:] if value is not None]
            table.append([sum(ahead) if ahead else None, total if turn < len(own) else None])
        groups = [table[start : start + size] for start in range(0, len(table), size)]
        for row, advantage in enumerate(compute_advantages(groups, estimator, WEIGHTS).flatten().tolist()):
            for position in turns_in(completions[row])[turn] if turn < len(steps[row]) else []:
                expected[row][position] = advantage
    return expected


def assert_follows_the_loop(parts, estimator, count=None):
    """`parts` are the ranks' shares of one batch, whose first `count` rows are real."""
    columns = ("completion_ids", "completion_mask", "advantages")
    rows = [row for part in parts for row in zip(*(part[key] for key in columns), strict=True)]
    real = [(ids[mask.bool()].tolist(), values[mask.bool()]) for ids, mask, values in rows[:count]]
    assert len({len(turns_in(ids)) for ids, _ in real}) > 1
    for (_, values), expected in zip(real, plain_loop([ids for ids, _ in real], estimator), strict=True):
        torch.testing.assert_close(values, torch.tensor(expected), atol=1e-4, rtol=1e-4)
    assert not any(values[~mask.bool()].any() for _, mask, values in rows)
