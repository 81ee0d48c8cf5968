"""Search the line between two models' weights (after Rewarded Soups, arXiv 2306.04488)."""

from collections.abc import Callable
from typing import NamedTuple

from .bounds import Targets
from .validation import Validation

TRIES = 5
CLOSE = 0.01  # In standard deviations. Nearer to the bound than this, there is little left to gain.

Mix = dict[str, float]
"""Snapshots by name, each with its share of the weights."""


class Candidate(NamedTuple):
    mix: Mix
    validation: Validation


def between(tight: Candidate, loose: Candidate, targets: Targets, validate: Callable[[Mix], Validation]) -> Candidate:
    """The best that passes of two models and their blends. If neither passes, the one that comes closer."""
    passing = [each for each in (loose, tight) if not each.validation.misses(targets)]
    if not passing:
        return min(tight, loose, key=lambda each: each.validation.distance(targets, loose.validation))
    best, other = sorted([tight, loose], key=lambda each: -each.validation.score)
    return best if best in passing else blend(other, best, targets, validate)


def blend(cautious: Candidate, bold: Candidate, targets: Targets, validate: Callable[[Mix], Validation]) -> Candidate:
    """The best that passes of `cautious`, which must pass, and some blends of it with `bold`, which must not."""
    best, ends = (
        cautious,
        [
            (0.0, cautious.validation.distance(targets, bold.validation)),
            (1.0, bold.validation.distance(targets, bold.validation)),
        ],
    )
    for _ in range(TRIES):
        (low, inside), (high, outside) = ends
        if inside > -CLOSE:
            break
        # Rewards are seldom linear in the weights, so the guess stays away from the ends of what is left.
        share = low + (high - low) * min(max((inside + CLOSE / 2) / (inside - max(outside, 0)), 0.3), 0.8)
        mix: Mix = {}
        for part, candidate in ((1 - share, cautious), (share, bold)):
            mix |= {name: mix.get(name, 0.0) + part * own for name, own in candidate.mix.items()}
        found = validate(mix)
        fails = bool(found.misses(targets))
        ends[fails] = share, found.distance(targets, bold.validation)
        if not fails and found.score >= best.validation.score:
            best = Candidate(mix, found)
    return best
