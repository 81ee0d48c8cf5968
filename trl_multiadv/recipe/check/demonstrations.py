"""Whether the rewards pay for what a warm start teaches."""

import json
from collections.abc import Iterator

import numpy as np
from datasets import Dataset

from ...data.demonstrations import REPLY
from ...rewards.text import text_of
from ..build.recipe import Recipe
from .findings import Finding
from .probes import direction, task_of
from .sample import Sample
from .scoring import Bench

ROWS = 32


def judge_demonstrations(recipe: Recipe, bench: Bench, demonstrations: Dataset, sample: Sample) -> Iterator[Finding]:
    spread = list(demonstrations.select(range(0, len(demonstrations), -(-len(demonstrations) // ROWS))))
    means = []
    for reward in recipe.rewards:
        rows = [row for row in spread if reward.applies_to(task_of(recipe, row))]
        if not rows or reward.ranks or not set(reward.columns) <= rows[0].keys():
            continue
        scores, _ = bench.score(
            reward.ungated, rows, [text_of(json.loads(row[REPLY])) for row in rows], "the demonstrations"
        )
        if np.isnan(scores).all() or np.isnan(own := sample.scores(reward.name)).all():
            continue
        mean, sampled, sign = float(np.nanmean(scores)), float(np.nanmean(own)), direction(recipe, reward.name)
        means.append(f"{reward.name} {mean:.3g} (the model's own samples {sampled:.3g})")
        is_met = reward.name in sample.targets and sample.targets[reward.name].gap(mean) <= 0
        is_share = sign > 0 and np.nanmin(scores) >= 0 and np.nanmax([*scores, *own.flatten()]) <= 1
        if reward.weight and not is_met and ((mean < 0.5 and is_share) or sign * (mean - sampled) < 0):
            yield Finding(
                reward.name,
                f"The demonstrations earn little: {mean:.3g}, where the model's own samples get {sampled:.3g}. Check "
                "that they are right, and in the form that the reward wants.",
                is_problem=bool(is_share and not mean),
            )
    scored = "; ".join(means) or "nothing, since they lack the columns that the rewards read"
    yield Finding(None, f"The demonstrations score {scored}.", is_problem=False)
