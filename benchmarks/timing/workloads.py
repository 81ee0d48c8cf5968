"""The shapes of a training step that are timed, and their prompts."""

import math
import random
import statistics
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FILES = {"gsm8k": "gsm8k/train.jsonl", "toolrl": "toolrl/test.parquet"}
SMALL, QWEN = "small", "qwen2.5-0.5b-shape"  # The models of `models.SHAPES`.
QWEN_1_5B, QWEN_7B = "qwen2.5-1.5b-shape", "qwen2.5-7b-shape"
HYBRID, SMALL_HYBRID = "qwen3.5-shape", "small-hybrid"
PEERS = BATCHING, STATIC, VLLM = "continuous-batching", "static-cache", "vllm"  # TRL's other ways to generate.
BRIEF = 4  # Tokens in the prompts and completions of a brief warm-up.


@dataclass(frozen=True)
class Settings:
    """What holds for every workload of a run."""

    model: str
    data: Path | None = None
    repeats: int = 3
    checkpointing: bool = False
    beta: float = 0.0
    tied_every: int = 0
    stop_early: bool = False
    cpu_time: bool = False
    without_onednn: bool = False
    peer: str | None = None
    cuda_graphs: bool = False
    micro_batch_tokens: int | None = None


@dataclass(frozen=True)
class Workload:
    prompts: tuple[int, ...]  # The tokens of each prompt of a step.
    completions: tuple[int, ...]  # The tokens of each completion, repeated over a step's rows.
    generations: int = 8
    rows: int = 8  # In a micro-batch.
    trl_rows: int | None = None  # Fewer for stock TRL, where it needs too much memory otherwise.
    equal: int = 0  # So many of a step's prompts are the same text.
    text: str | None = None  # Real prompts of about that length, in place of random words.
    model: str | None = None  # In place of the run's.
    turns: int = 1  # More make a conversation. TRL's side is then our trainer with `use_fast_path=False`.
    target: bool = False  # A second reward has one. TRL's side is then our trainer without it.
    brief_warm_up: bool = True
    release_memory: bool = False  # After each step, where both trainers' peaks might not fit at once.

    @property
    def is_against_ourselves(self) -> bool:
        return self.turns > 1 or self.target

    def lengths(self, brief: bool) -> list[int]:
        """The tokens of each row's completion."""
        pattern = [min(BRIEF, *self.completions)] if brief and self.brief_warm_up else self.completions
        return [pattern[row % len(pattern)] for row in range(len(self.prompts) * self.generations)]


# About the eight quantiles of a log-normal with a median of 340, in no order, as a group's answers to one problem are.
REASONING = (296, 672, 96, 384, 1000, 224, 496, 160)
# Eleven lengths, so that groups of four differ from each other.
RAGGED = (3, 40, 9, 300, 2, 18, 5, 120, 12, 4, 60)


def _log_normal(rows: int, median: int, limit: int) -> tuple[int, ...]:
    """Its quantiles, in no order, cut off at the limit."""
    quantiles = statistics.NormalDist(math.log(median), 0.55).quantiles(rows + 1)
    return tuple(random.Random(0).sample([min(round(math.exp(each)), limit) for each in quantiles], rows))


WORKLOADS = {
    "gsm8k": Workload((86,), (48,), text="gsm8k", brief_warm_up=False),
    "toolrl": Workload((811,), (48,), trl_rows=4, text="toolrl", brief_warm_up=False),
    "short": Workload((4,), (192,), text="stories", brief_warm_up=False),
    "long": Workload((200,), REASONING, rows=2, trl_rows=2, release_memory=True),
    "hybrid-600": Workload((600,), (48,), trl_rows=4, model=HYBRID, release_memory=True),
    "hybrid-90": Workload((90,), (48,), model=HYBRID),
    "conversation": Workload((200,), (12,), turns=4, brief_warm_up=False),
    "target": Workload((50,) * 4, (24,), generations=4, rows=16, target=True),
    "repeated": Workload((200,) * 16, (200,), equal=8, model=SMALL),
    "wide": Workload((200,) * 2, (200,), generations=64, rows=64, model=SMALL),
    "pairs": Workload((6, 8, 10, 12) * 16, (200,), generations=2, rows=16, model=SMALL),
    "outlier": Workload((600,) + (16,) * 7, (100,), model=SMALL),
    "ragged": Workload((24, 32, 40, 48) * 8, RAGGED, generations=4, rows=16, model=SMALL),
    "1.5b": Workload(tuple(range(100, 164, 8)), _log_normal(64, 200, 512), model=QWEN_1_5B),
    "7b": Workload(tuple(range(140, 268, 8)), _log_normal(128, 200, 512), model=QWEN_7B),
}
REAL_SIZES = ["1.5b", "7b"]
HYBRID_SHAPES = ["hybrid-600", "hybrid-90"]
SMALL_SHAPES = [name for name, workload in WORKLOADS.items() if workload.model == SMALL]


def load_prompts(workload: Workload, settings: Settings, tokenizer: Any, brief: bool) -> list[Any]:
    """The prompts of a step to warm up, which may be `brief`, then those of the timed steps."""
    groups = len(workload.prompts)
    count = settings.repeats * groups
    if workload.text == "stories":
        return [f"Story {number}:" for number in range(groups + count)]
    if workload.text:
        timed = _nearest_to_median(workload.text, settings.data, count, tokenizer)
        return ([[{"role": "user", "content": "Hello"}]] * groups if brief else timed[:groups]) + timed
    generator, prompts = random.Random(0), []
    first = (BRIEF,) * groups if brief and workload.brief_warm_up else workload.prompts
    for lengths in [first] + [workload.prompts] * settings.repeats:
        step = [_random_words(length, generator, tokenizer) for length in lengths]
        prompts += step[:1] * workload.equal + step[workload.equal :]
    return prompts


def _nearest_to_median(name: str, folder: Path, count: int, tokenizer: Any) -> list[Any]:
    import pandas as pd

    path = folder / FILES[name]
    if name == "gsm8k":
        prompts = [[{"role": "user", "content": text}] for text in pd.read_json(path, lines=True)["question"]]
    else:
        prompts = [list(messages) for messages in pd.read_parquet(path)["prompt"]]
    lengths = [len(ids) for ids in tokenizer.apply_chat_template(prompts, return_dict=True)["input_ids"]]
    median = statistics.median(lengths)
    nearest = sorted(range(len(prompts)), key=lambda index: abs(lengths[index] - median))
    return [prompts[nearest[index % len(nearest)]] for index in range(count)]


def _random_words(tokens: int, generator: random.Random, tokenizer: Any) -> str:
    text = " ".join("".join(generator.choices(string.ascii_lowercase, k=5)) for _ in range(tokens))
    return tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)[:tokens])
