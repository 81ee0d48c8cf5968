"""Notice a model that has settled on a bad answer: rewards that no longer vary, and outputs that are all alike."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import compress
from typing import Any, NamedTuple

from torch import Tensor

from ...credentials import masked
from ...estimators.stats import GROUP, Moments
from ...transcripts import answers, output
from ..rollout import as_compared

WINDOW_GROUPS, WINDOW_BATCHES = 24, 3
NEARLY_ALL, MOST = 0.9, 2 / 3
LOW = 1 / 3  # A reward declares no range, so "low" is this part of the range that the run has seen.
STUCK_GROUPS = 0.4
LIVELY_GROUPS, LIVELY_SHARE = 8, 1 / 3

_REMEDY = (
    "The model has stopped exploring, so more steps are unlikely to help. Start again, or from an earlier checkpoint, "
    "with a lower learning_rate, more prompts a batch, a higher temperature, or a KL penalty (beta)."
)


class _Batch(NamedTuple):
    """Counts over the groups to which one reward applied."""

    groups: int
    varied: int
    stuck: int  # Constant and low.
    completions: int
    repeats: dict[str, int]  # By checksum, so that checkpoints hold no text.


@dataclass
class _History:
    ends: list[float] = field(default_factory=list)  # The lowest and the highest value seen.
    was_lively: bool = False
    batches: list[_Batch] = field(default_factory=list)

    def latest(self, groups: int, batches: int = 1) -> list[_Batch]:
        """The fewest latest batches that hold `groups` groups, or none if there are not enough yet."""
        for count in range(batches, len(self.batches) + 1):
            if sum(batch.groups for batch in self.batches[-count:]) >= groups:
                return self.batches[-count:]
        return []


class Collapse:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._histories: dict[str, _History] = {}
        self.load_state_dict({})

    def observe(self, rewards: Tensor, weights: Tensor, completions: Sequence[object]) -> dict[str, str]:
        """What holds now, as warnings by kind. `rewards` is [groups, generations, rewards]."""
        nouns = ("groups", "prompts") if rewards.size(1) > 1 else ("batches", "batches")
        rewards = as_compared(rewards)
        group, size = Moments(rewards, GROUP, ddof=1), rewards.shape[1]
        texts = list(map(output, completions))
        # An answer is a whole text, or a part of one, which is marked by a space in front.
        said = [[text, *(f" {part}" for part in answers(text))] for text in texts]
        found: dict[str, str] = {}
        for column, (name, weight) in enumerate(zip(self._names, weights.tolist(), strict=True)):
            applies = group.count[:, 0, column] > 1
            if not applies.any():
                continue
            history, values = self._histories[name], rewards[..., column]
            seen = [*values[~values.isnan()].tolist(), *history.ends]
            lowest, highest = history.ends = [min(seen), max(seen)]
            means, varies = group.mean[applies, 0, column], group.varies[applies, 0, column]
            stuck = ~varies & ((highest - means if weight < 0 else means - lowest) < LOW * (highest - lowest))
            if lowest == highest <= 0 < weight:  # It has never paid anything.
                stuck = ~varies
            own = list(compress(said, applies.repeat_interleave(size).tolist()))
            counts = Counter(answer for each in own for answer in each)
            common = {answer: count for answer, count in counts.most_common(20) if 3 * count >= len(own)}
            repeats = {_checksum(answer): count for answer, count in common.items()}
            history.batches.append(_Batch(len(means), int(varies.sum()), int(stuck.sum()), len(own), repeats))

            recent = history.latest(LIVELY_GROUPS) or history.batches
            history.was_lively |= sum(b.varied for b in recent) >= LIVELY_SHARE * sum(b.groups for b in recent)
            if window := history.latest(WINDOW_GROUPS, WINDOW_BATCHES):
                history.batches = window
                if weight:
                    found = dict(_warnings(name, history, list(common), *nouns)) | found
        return found

    def state_dict(self) -> dict[str, Any]:
        return {name: asdict(history) for name, history in self._histories.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._histories = {name: _History(**state.get(name, {})) for name in self._names}
        for history in self._histories.values():
            history.batches = [_Batch(*batch) for batch in history.batches]


def _warnings(
    name: str, history: _History, candidates: list[str], units: str, places: str
) -> Iterator[tuple[str, str]]:
    groups, varied, stuck, completions = (sum(column) for column in list(zip(*history.batches, strict=True))[:4])
    stalled = groups - varied >= NEARLY_ALL * groups and stuck >= STUCK_GROUPS * groups
    if stalled and history.was_lively:
        yield (
            f"stalled/{name}",
            f"Reward {name!r} has stopped varying while it is still low: it is constant in {groups - varied} of the "
            f"last {groups} {units}, and near its worst in {stuck} of them. {_REMEDY}",
        )

    counts = {each: sum(batch.repeats.get(_checksum(each), 0) for batch in history.batches) for each in candidates}
    whole = [each for each in candidates if not each.startswith(" ") and counts[each] >= MOST * completions]
    common = [each for each in candidates if counts[each] >= NEARLY_ALL * completions]
    # One answer may be right for every prompt, and a format may fix a field, so a reward must show that it does harm.
    harmful = stalled and history.ends[0] < history.ends[1]
    if (harmful and (whole or common)) or (set(whole) & set(common) and stuck >= (1 - NEARLY_ALL) * groups):
        shown = whole or common[:3]
        quoted = " and ".join(repr(masked(each.strip())[:120]) for each in shown)
        yield (
            "collapsed",
            f"The outputs have collapsed: {min(map(counts.__getitem__, shown))} of the last {completions} completions "
            f"{'are' if whole else 'say'} {quoted}, and {name!r} is near its worst on {stuck} of their {groups} "
            f"{places}. {_REMEDY} If most prompts share one answer, balance the data.",
        )


def _checksum(text: str) -> str:
    return str(zlib.crc32(text.encode(errors="replace")))
