"""What the rewards make of the untrained model's completions."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from ...credentials import masked
from ...estimators.diagnostics import diagnose
from ...trainer.for_recipes import Preview
from ...transcripts import transcript
from .scoring import Row


class Sample(Preview):
    def scores(self, name: str) -> np.ndarray:
        """[prompts, generations], with NaN for missing."""
        return self.scored.rewards[..., self.scored.names.index(name)].double().numpy()

    def ranked(self, name: str, sign: int) -> list[tuple[Row, str, float]]:
        """The completions that have the reward, from best to worst."""
        groups = zip(self.rows, self.scored.completions, self.scores(name).tolist(), strict=True)
        found = [
            (row, transcript(text), score)
            for row, texts, scores in groups
            for text, score in zip(texts, scores, strict=True)
            if not math.isnan(score)
        ]
        return sorted(found, key=lambda each: -sign * each[2])

    def figures(self, name: str, seen: np.ndarray) -> dict[str, Any]:
        """`seen` holds every score that the reward gave. It declares no range, so high and low are halves of that."""
        column, scores, varies = self.scored.names.index(name), self.scores(name), self.varies(name)
        level = np.array([np.nanmean(group) for group in scores[~varies & ~np.isnan(scores).all(1)]])
        middle = (seen.min() + seen.max()) / 2 if len(set(seen)) > 1 else 0
        diagnosis, target = diagnose(self.explanation), self.targets.get(name)
        mean = _number(diagnosis.mean[column])
        gap = None if target is None or mean is None else max(target.gap(mean), 0.0)
        ranked = self.ranked(name, 1)
        return {
            "mean": mean,
            "missing": _number(diagnosis.missing[column]),
            "groups": {
                "vary": int(varies.sum()),
                "all_high": int((level > middle).sum()),
                "all_low": int((level <= middle).sum()),
            },
            "weight": self.weights[column].item(),
            "share": None if diagnosis.share is None else _number(diagnosis.share[column]),
            "target": target and target.model_dump() | {"gap": gap},
            "examples": {
                end: {"score": score, "prompt": masked(transcript(row["prompt"])), "completion": masked(text)}
                for end, (row, text, score) in zip(("highest", "lowest"), ranked[:1] + ranked[-1:], strict=False)
            },
        }


def _number(value: Tensor) -> float | None:
    return None if value.isnan() else value.item()
