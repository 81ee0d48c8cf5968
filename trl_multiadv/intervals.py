"""Means with 95% intervals. The independent unit is the prompt or the seed, never the completion."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


class Interval(TypedDict):
    """The mean is None without data, and the bounds are None with a single independent unit."""

    mean: float | None
    low: float | None
    high: float | None


def estimate(values: ArrayLike, *, share: bool = False, level: float = 0.975) -> Interval:
    """The mean of `values`, shaped [units] or [units, repeats], with NaN for missing.

    The variance is cluster-robust, so repeats of one unit may be correlated. With `share`, the values lie in [0, 1]
    and the interval is Wilson's at the effective sample size: it stays in range, and has width when all values agree.
    Each end holds with the probability `level`.
    """
    table = np.asarray(values, dtype=np.float64)
    table = table[:, None] if table.ndim == 1 else table
    table = table[~np.isnan(table).all(axis=1)]
    units, counts = len(table), (~np.isnan(table)).sum(axis=1)
    if units == 0:
        return Interval(mean=None, low=None, high=None)
    mean = float(np.nanmean(table))
    if units == 1:
        return Interval(mean=mean, low=None, high=None)

    residuals = np.nansum(table - mean, axis=1)
    variance = units / (units - 1) * (residuals**2).sum() / counts.sum() ** 2
    t = stdtrit(units - 1, level)
    if not share:
        return Interval(mean=mean, low=float(mean - t * variance**0.5), high=float(mean + t * variance**0.5))

    size = min(mean * (1 - mean) / variance, counts.sum()) if variance > 1e-20 else units
    centre = (mean + t**2 / (2 * size)) / (1 + t**2 / size)
    half = t * (mean * (1 - mean) / size + t**2 / (4 * size**2)) ** 0.5 / (1 + t**2 / size)
    return Interval(mean=mean, low=float(np.clip(centre - half, 0, mean)), high=float(np.clip(centre + half, mean, 1)))


def within(figure: Interval, low: float, high: float) -> Interval:
    """`figure` with its interval cut to the values that are possible."""
    mean = figure["mean"]
    if mean is None or figure["low"] is None or figure["high"] is None:
        return figure
    return Interval(mean=mean, low=max(figure["low"], min(low, mean)), high=min(figure["high"], max(high, mean)))


def common_range(figures: Iterable[Mapping[str, Any]], values: Iterable[Iterable[float | None]]) -> tuple[float, float]:
    """The range of a reward over several of its figures. `values` stand in where an older run recorded none."""
    ends = [figure.get("range") or ([0, 1] if "pass_at" in figure else []) for figure in figures]
    seen = [value for each in (*ends, *values) for value in each if value is not None]
    return min(seen, default=0.0), max(seen, default=0.0)


def count(values: ArrayLike) -> int:
    """How many units of `values`, shaped [units] or [units, repeats], are not missing."""
    table = np.asarray(values, dtype=np.float64)
    return int((~np.isnan(table)).reshape(len(table), -1).any(axis=1).sum())


def row_means(values: ArrayLike) -> np.ndarray:
    """The mean of each row's present values, and NaN for a row with none."""
    return np.ma.masked_invalid(np.asarray(values, dtype=np.float64)).mean(axis=1).filled(np.nan)
