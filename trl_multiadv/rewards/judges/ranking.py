"""Score a group's completions side by side or, held out, each against a rival."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from ..text import Turns
from .asking import Asker
from .judging import FAILED, UNFINISHED, Graded, Judging
from .questions import Question, ReplyFormat, Verdict, prompt_text, response_text
from .wording import Wording

# Columns that the trainer adds. Without them, all completions of one prompt are a group, and the seed is 0.
GROUP = "multiadv_group"  # The seed, and the number of the completion's group.
RIVAL = "multiadv_rival"  # Held out: the text of a completion of the starting model, or None if there is none.

T = TypeVar("T")
_TIE = 0.5


class _Entry(NamedTuple):
    prompt: str
    cells: tuple[str, ...]
    seed: int
    group: int
    text: str | None


class Ranking(Judging):
    mode = "rank"

    def __init__(self, name: str, asker: Asker, wording: Wording, form: ReplyFormat, criteria: str) -> None:
        super().__init__(name, asker, wording, form)
        self._criteria = criteria
        self.orders = Counter[str]()
        """Of the `pairs` judged in both orders: the `agreeing`, and those that the `first` or `second` won twice."""

    def grade(self, prompts: Sequence[Turns], completions: Sequence[Turns], batch: dict[str, Any]) -> list[Graded]:
        places = batch.get(GROUP) or [(0, 0)] * len(completions)
        entries = [
            _Entry(prompt_text(prompt), self._wording.cells(batch, row), seed, group, response_text(completion))
            for row, (prompt, completion, (seed, group)) in enumerate(zip(prompts, completions, places, strict=True))
        ]
        return self._against(entries, batch[RIVAL]) if RIVAL in batch else self._in_groups(entries)

    def _in_groups(self, own: list[_Entry]) -> list[Graded]:
        """A group may lie on several ranks, so all ranks see all groups, and share out the questions."""
        parts, rank = _of_all_ranks(own)
        groups: dict[_Entry, set[str]] = defaultdict(set)
        for entry in chain(*parts):
            if entry.text is not None:
                groups[entry._replace(text=None)].add(entry.text)
        questions = {group: self._shuffled(group, texts) for group, texts in groups.items() if len(texts) > 1}
        verdicts = self._ask_together(list(dict.fromkeys(questions.values()))[rank :: len(parts)])

        def graded(entry: _Entry) -> Graded:
            if entry.text is None:
                return UNFINISHED
            if (question := questions.get(entry._replace(text=None))) is None:
                return Graded(_TIE, "Not judged: its group has no other text.")
            if (verdict := verdicts[question]) is None:
                return FAILED
            place = question.responses.index(entry.text)
            return Graded(self._scores(verdict)[place], f"Shown as response {place + 1}. {verdict.reason}".strip())

        return list(map(graded, own))

    def _ask_together(self, share: list[Question]) -> dict[Question, Verdict | None]:
        try:
            answers: dict[Question, Verdict | None] | str = self.asker.ask(share)
        except Exception as error:  # The other ranks are waiting for this one.
            answers = str(error)
        verdicts = {}
        for part in _of_all_ranks(answers)[0]:
            if isinstance(part, str):
                raise ValueError(part)
            verdicts.update(part)
        return verdicts

    def _against(self, entries: list[_Entry], rivals: Sequence[str | None]) -> list[Graded]:
        """The mean over both orders of 1 for a win, 0.5 for a tie and 0 for a loss."""
        pairs = {
            row: [self._question(entry, order) for order in ([entry.text or "", rival], [rival, entry.text or ""])]
            for row, (entry, rival) in enumerate(zip(entries, rivals, strict=True))
            if rival is not None and rival != (entry.text or "")
        }
        verdicts = self.asker.ask([question for pair in pairs.values() for question in pair])

        def graded(row: int) -> Graded:
            if row not in pairs:
                return Graded(None if rivals[row] is None else _TIE)
            first, second = (verdicts[question] for question in pairs[row])
            if first is None or second is None:
                return FAILED
            leads = [(a > b) - (a < b) for a, b in map(self._scores, (first, second))]
            self.orders.update(pairs=1, first=int(leads == [1, 1]), second=int(leads == [-1, -1]))
            self.orders["agreeing"] += leads[0] == -leads[1]
            reason = f"Shown as response 1. {first.reason}\nShown as response 2. {second.reason}"
            return Graded(_TIE + (leads[0] - leads[1]) / 4, reason)

        return list(map(graded, range(len(entries))))

    def _shuffled(self, group: _Entry, texts: set[str]) -> Question:
        """The order follows from the seed and the texts, so a cache or a resumed run meets the same question."""
        order = sorted(texts)
        random.Random(ascii((group.seed, group.prompt, order))).shuffle(order)
        return self._question(group, order)

    def _question(self, entry: _Entry, texts: Sequence[str]) -> Question:
        form = replace(self.form, count=len(texts))
        return self._wording.question(form, entry.prompt, texts, self._criteria, entry.cells)

    def _scores(self, verdict: Verdict) -> list[float]:
        assert isinstance(verdict.value, list)
        return list(map(self.form.share, verdict.value))


def _of_all_ranks(own: T) -> tuple[list[T], int]:
    """Each rank's value, and this one's place among them."""
    import torch
    from accelerate import PartialState
    from accelerate.state import is_initialized
    from accelerate.utils import gather_object

    if not is_initialized():
        return [own], 0
    if (state := PartialState()).device.type == "cuda":
        torch.cuda.set_device(state.device.index or 0)  # Behind an async gate this is another thread, with its own.
    return gather_object([own]), state.process_index
