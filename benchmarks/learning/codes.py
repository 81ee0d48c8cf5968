"""A toy language for the tiny transformer: the prompts, the rewards, and a model that half knows the answers.

A prompt such as "xzyd=" ends in a key, and each key has a secret code of two digits. A completion such as "305!"
is up to three digits, then perhaps a mark. The letters before the key carry nothing; they keep held-out prompts new.
"""

import itertools
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from builders.tokenizer import tiny_tokenizer

KEYS, FILLERS, DIGITS = "abcdefgh", "wxyz", "012345"
CODES = dict(zip(KEYS, random.Random(0).sample([a + b for a in DIGITS for b in DIGITS], len(KEYS)), strict=True))
# How often a demonstration looks a digit up rather than guesses it. As for a pretrained model, prompts differ.
SKILLS = {key: 0.7 * (index / (len(KEYS) - 1)) ** 2 for index, key in enumerate(KEYS)}
HELD_OUT_FILLERS = 6


def first_digit(completions: list[str], code: list[str], **_: Any) -> list[float]:
    return [float(text[:1] == answer[0]) for text, answer in zip(completions, code, strict=True)]


def both_digits(completions: list[str], code: list[str], **_: Any) -> list[float]:
    return [float(text[:2] == answer) for text, answer in zip(completions, code, strict=True)]


def any_digit(completions: list[str], code: list[str], **_: Any) -> list[float]:
    """The code's first digit anywhere, so that more guesses earn more."""
    return [float(answer[0] in text) for text, answer in zip(completions, code, strict=True)]


def few_digits(completions: list[str], **_: Any) -> list[float]:
    """1 for at most one digit, 0.5 for two, and 0 for more."""
    return [min(max((3 - sum(map(str.isdigit, text))) / 2, 0.0), 1.0) for text in completions]


def ends_with(completions: list[str], mark: str, points: float = 1.0, **_: Any) -> list[float]:
    return [points * text.endswith(mark) for text in completions]


def prepare(folder: Path, pretraining_steps: int = 400) -> None:
    """Write train.jsonl, test.jsonl and model/ into `folder`, unless they are there."""
    if (folder / "model").is_dir():
        return
    folder.mkdir(parents=True, exist_ok=True)
    fillers = ["".join(letters) for letters in itertools.product(FILLERS, repeat=3)]
    random.Random(0).shuffle(fillers)
    for split, own in {"train": fillers[HELD_OUT_FILLERS:], "test": fillers[:HELD_OUT_FILLERS]}.items():
        rows = [{"prompt": f"{filler}{key}=", "code": CODES[key]} for filler in own for key in KEYS]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pretrain(folder, lambda rng: _demonstration(rng, fillers[HELD_OUT_FILLERS:]), pretraining_steps)


def _demonstration(rng: random.Random, fillers: list[str]) -> str:
    key = rng.choice(KEYS)
    digits = [digit if rng.random() < SKILLS[key] else rng.choice(DIGITS) for digit in CODES[key]]
    digits = [*digits, rng.choice(DIGITS)][: rng.randint(1, 3)]
    (mark,) = rng.choices(["!", "?", ""], weights=[0.5, 0.05, 0.45])
    return f"{rng.choice(fillers)}{key}={''.join(digits)}{mark}<eos>"


def pretrain(folder: Path, demonstration: Callable[[random.Random], str], steps: int, name: str = "model") -> None:
    """Teach a new model to continue the demonstrations, and save it in `folder/name`."""
    tokenizer = tiny_tokenizer(KEYS + FILLERS + DIGITS + "=!?")
    torch.manual_seed(0)
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            pad_token_id=tokenizer.pad_token_id,
            eos_token_id=tokenizer.eos_token_id,
            bos_token_id=None,
        )
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    rng = random.Random(0)
    for _ in range(steps):
        texts = [demonstration(rng) for _ in range(128)]
        ids = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt").input_ids
        labels = ids.masked_fill(ids == tokenizer.pad_token_id, -100)
        labels[:, : texts[0].index("=") + 1] = -100
        model(ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save_pretrained(folder / "partial")
    tokenizer.save_pretrained(folder / "partial")
    (folder / "partial").rename(folder / name)
