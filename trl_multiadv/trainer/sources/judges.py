"""What judges need from the trainer: their names, a ranking's groups, and held out the starting model's completions."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from accelerate.utils import gather_object

from ...credentials import masked
from ...rewards.judges.asking import USAGE
from ...rewards.judges.judging import REASON
from ...rewards.judges.questions import prompt_text, response_text
from ...rewards.judges.ranking import GROUP, RIVAL
from ...rewards.spec import RewardSpec
from ...rewards.text import Turns
from ..attach.adapter import RunView
from ..rollout import Inputs, Rollout

Role = Literal["challenger", "start", "unscored start", "groups"]
"""What held-out completions are to a ranking: compared with their rivals, kept as rivals, or ranked as in training."""


class _Batch(NamedTuple):
    first: int  # The place of its first completion, among those of all ranks and batches.
    generations: int
    greedy: bool


class Judges:
    def __init__(self, trl: RunView, specs: Sequence[RewardSpec], warn: Callable[[str], None]) -> None:
        self._trl, self._warn = trl, warn
        self._judges = {spec.name: spec.judge for spec in specs if spec.judge}
        for name, judge in self._judges.items():
            judge.name = name
        self.rankings = [spec.name for spec in specs if spec.ranks]
        self.role: Role = "challenger"
        self._rivals: dict[str, list[str]] = {}
        self._held_out: _Batch | None = None

    def state_dict(self) -> dict[str, Any]:
        return {key: list(map(masked, texts)) for key, texts in self._rivals.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rivals = {key: list(texts) for key, texts in state.items()}

    @property
    def has_rivals(self) -> bool:
        return bool(self._rivals)

    def usage(self) -> dict[str, dict[str, object]]:
        """Each judge's mode, and its totals over all ranks. Every rank must call this."""
        found = {}
        for name, judge in self._judges.items():
            parts: list[Counter[str]] = gather_object([judge.asker.usage])
            found[name] = {"mode": judge.mode, **{key: sum(used[key] for used in parts) for key in USAGE}}
        return found

    @contextmanager
    def scoring_as(self, role: Role) -> Iterator[None]:
        """An unscored start is only kept, so that no reward is paid for."""
        before, self.role = self.role, role
        try:
            yield
        finally:
            self.role = before

    @contextmanager
    def held_out(self, first: int, generations: int, greedy: bool = False) -> Iterator[None]:
        self._held_out = _Batch(first, generations, greedy)
        try:
            yield
        finally:
            self._held_out = None

    def with_columns(self, rows: Inputs, prompts: Sequence[Turns], completions: Sequence[Turns]) -> Inputs:
        """This rank's rows, with what a ranking reads."""
        trl, batch = self._trl, self._held_out
        if not self.rankings:
            return rows
        first = (batch.first if batch else 0) + trl.own_rows(len(rows) * trl.accelerator.num_processes).start
        places = range(first, first + len(rows))
        size = batch.generations if batch else trl.num_generations
        rows = [row | {GROUP: (trl.args.seed, place // size)} for row, place in zip(rows, places, strict=True)]
        if batch is None or self.role == "groups":
            return rows
        keys = [sha256(ascii((batch.greedy, prompt_text(prompt))).encode()).hexdigest()[:32] for prompt in prompts]
        rivals: Sequence[str | None]
        if self.role == "challenger":
            rivals = list(map(self._rival, keys, places))
        else:  # Each is its own rival, which is a tie and takes no question.
            rivals = [response_text(completion) or "" for completion in completions]
            for key, text in gather_object(list(zip(keys, rivals, strict=True))):
                if len(kept := self._rivals.setdefault(key, [])) < size:
                    kept.append(text)
        return [row | {RIVAL: rival} for row, rival in zip(rows, rivals, strict=True)]

    def _rival(self, key: str, place: int) -> str | None:
        if texts := self._rivals.get(key):
            return texts[place % len(texts)]
        self._warn(
            f"The starting model did not answer some held-out prompts, so {self.rankings[0]!r} has no rate of wins for "
            "them. They were added after the start, or an environment words them anew each time."
        )
        return None


def reasons_of(rollout: Rollout, names: Sequence[str], rows: slice) -> dict[str, list[str | None]]:
    """By reward, what its judge said of some completions."""
    columns = {name: rollout.columns.get(REASON.format(name), ())[rows] for name in names}
    return {
        name: [masked(str(cell)) if cell else None for cell in cells] for name, cells in columns.items() if any(cells)
    }
