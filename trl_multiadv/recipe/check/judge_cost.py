"""Estimate a judge's calls and tokens for the whole run, from those for the sample."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ...rewards.judges.judging import Judging
from ...rewards.spec import RewardSpec
from ...rewards.text import Turns, messages_of
from ...targets.plan import CORRECTIONS, FEWEST_STEPS
from ...trainer.for_recipes import START_PROMPTS, default_size, validation_generations
from ..build.recipe import Recipe, Splits
from .probes import task_of
from .sample import Sample


def estimate_cost(
    recipe: Recipe,
    settings: Mapping[str, Any],
    splits: Splits,
    sample: Sample,
    reward: RewardSpec,
    judge: Judging,
    sampled: Counter[str],
) -> dict[str, Any]:
    """As if no question came twice. `settings` are those of training, and `sampled` is the usage for the sample."""
    trained, at_start, later = _completions(recipe, settings, splits)
    if judge.mode == "rank":  # The start is its own rival, and later completions are judged in two orders.
        share = np.mean([reward.applies_to(task_of(recipe, row)) for row in sample.rows])
        questions = float(share) * (trained / recipe.args.num_generations + 2 * later)
    else:
        questions = sampled["questions"] / sample.scores(reward.name).size * (trained + at_start + later)
    used = sampled if sampled["calls"] else judge.asker.usage  # A cache may have answered for the whole sample.
    asked = max(used["questions"] - used["cached"], 1)
    more = ["dynamic_sampling"] * recipe.args.dynamic_sampling + ["ensure_targets"] * _ensures(recipe, settings)
    return {
        **{key: round(questions * used[key] / asked) for key in ("calls", "prompt_tokens", "completion_tokens")},
        "raised_by": more,
        "calls_of_check": judge.asker.usage["calls"],
    }


def describe_user_calls(recipe: Recipe, settings: Mapping[str, Any], splits: Splits, sample: Sample) -> str:
    played = [messages_of(each) for group in sample.scored.completions for each in cast(list[Turns], group)]
    calls = float(np.mean([sum(turn["role"] == "user" for turn in each) for each in played]))
    total = calls * sum(_completions(recipe, settings, splits))
    return f"The simulated user was called {calls:.1f} times a conversation, so a run makes about {total:.0f} calls."


def _ensures(recipe: Recipe, settings: Mapping[str, Any]) -> bool:
    return settings.get("ensure_targets", True) and bool(recipe.setup.needs or settings.get("kl_at_most"))


def _completions(recipe: Recipe, settings: Mapping[str, Any], splits: Splits) -> tuple[float, int, int]:
    """How many are scored in training, held out at the start, and held out later."""
    args, (train, held_out) = recipe.args, splits
    ensures, generations = _ensures(recipe, settings), args.num_generations_eval or args.num_generations
    apart = settings.get("validation_size") or ensures * default_size(len(train))
    steps_a_batch = args.steps_per_generation * args.num_iterations / args.gradient_accumulation_steps
    batches_an_epoch = max((len(train) - apart) * args.num_generations // args.generation_batch_size, 1)
    steps = args.max_steps if args.max_steps > 0 else args.num_train_epochs * batches_an_epoch * steps_a_batch
    batches, prompts = math.ceil(steps / steps_a_batch), len(held_out or ())

    at_start = later = prompts * (generations + recipe.options.eval_greedy)
    rows, needs = apart or min(START_PROMPTS, len(train)), recipe.setup.needs.values()
    validated = rows * validation_generations(rows, args.num_generations_eval, args.num_generations)
    at_start += validated * (any(need.is_relative for need in needs) + any(need.lacks_tolerance for need in needs))
    later += validated * ensures * (1 + len(CORRECTIONS) * (steps >= FEWEST_STEPS))
    every = args.eval_steps or 1
    evaluations = {
        "steps": steps // (every if every >= 1 else math.ceil(every * steps)),
        "epoch": math.ceil(batches / batches_an_epoch),
    }.get(args.eval_strategy, 0)
    at_start += args.eval_on_start * (apart or prompts) * generations
    later += int(evaluations) * (apart or prompts) * generations
    return batches * args.generation_batch_size, at_start, later
