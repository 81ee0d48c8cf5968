"""Find a reward's references and the form in which it takes them, and tell whether it judges correctness."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data.columns import ANSWER_COLUMNS
from ...rewards.spec import RewardSpec
from ...transcripts import transcript
from .forms import CHECKERS, AnswerStyle, built_in_forms, cell_text, guessed_forms, keys_in
from .scoring import Bench, Row

USUAL_COLUMNS = (*ANSWER_COLUMNS, "solution", "canonical_solution", "ground_truth", "expected", "gold", "label")
NEARLY_ALL = 0.9
_TEXT_KEY = re.compile(r'"(\w{1,40})" ?: ?"')
# A reward may be a paid judge, so a form is scored on every row only if it does better on a few, and only a few are.
_SCREENED_ROWS, _MOST_TRIALS = 8, 6


@dataclass(frozen=True)
class Trial:
    """Each row's reference in one form, and as a wrong answer that of a row whose reference differs."""

    form: AnswerStyle
    rows: list[Row]
    partners: list[int] | None
    """Where the wrong answers come from. None if all rows share one reference."""
    right: np.ndarray
    wrong: np.ndarray
    sign: int
    """-1 for a reward of which less is better."""
    quoted: "Trial | None" = None
    """The same with booleans and numbers as text, if the reward prefers that and the prompt does not ask for it."""

    @cached_property
    def gains(self) -> np.ndarray:
        return worst_if_missing(self.sign * self.right) > worst_if_missing(self.sign * self.wrong)

    @property
    def merit(self) -> tuple[float, float]:
        return self.gains.mean(), worst_if_missing(self.sign * self.right).mean()

    @property
    def follows_the_row(self) -> bool:
        """Whether one text scores better on its own row than on another, which no length or format reward does."""
        if self.partners is None:
            return False
        own, other = (worst_if_missing(self.sign * each) for each in (self.right[self.partners], self.wrong))
        return bool((own > other).mean() >= 0.25 and (own < other).mean() <= 1 - NEARLY_ALL)


def worst_if_missing(scores: np.ndarray) -> np.ndarray:
    return np.nan_to_num(scores, nan=-1e300, posinf=1e300, neginf=-1e300)


def filled(rows: Sequence[Row], column: str) -> list[Row]:
    return [row for row in rows if row.get(column) is not None and cell_text(row[column]).strip()]


@dataclass(frozen=True)
class Search:
    """For one reward, without its gate, on the rows of one task."""

    bench: Bench
    reward: RewardSpec
    rows: list[Row]
    sign: int
    read: list[str]
    """The columns that the function looks into."""

    def best(self, given: str | None, labels: Collection[str], paid: Sequence[tuple[Row, str]]) -> Trial | None:
        """`given` is the user's choice of column, and `labels` are the columns that any reward reads."""
        best, trials = None, 0
        for form in self._forms(given, labels, paid):
            if best and not form.quoted and (best.gains.mean() >= NEARLY_ALL or trials >= _MOST_TRIALS):
                break
            if best is None or self._is_promising(form, best):
                trial, trials = self.trial(form), trials + 1
                best = trial if best is None or trial.merit > best.merit else best
        if best is None or not best.form.quoted:
            return best
        typed = self.trial(replace(best.form, quoted=False))
        changed = set(_TEXT_KEY.findall(best.form.write(best.rows[0]))) - set(
            _TEXT_KEY.findall(typed.form.write(best.rows[0]))
        )
        if changed & set(_TEXT_KEY.findall(self._prompt)):
            return best
        # A small bonus for length is no preference.
        quoted, plain, wrong = (
            np.nan_to_num(self.sign * each).mean() for each in (best.right, typed.right, best.wrong)
        )
        return replace(typed, quoted=best if quoted - plain > 0.15 * (quoted - wrong) > 0 else None)

    def judges_correctness(self, trial: Trial, given: str | None) -> bool:
        if self.reward.use in CHECKERS or (trial.quoted or trial).follows_the_row:
            return True
        # A grader reads the reference for one of its scores, and perhaps not for this one.
        column = trial.form.column
        is_reference = column in (given, *USUAL_COLUMNS, *keys_in(self._prompt))
        return is_reference and column in self.read and not self.reward.pick

    def trial(self, form: AnswerStyle) -> Trial:
        rows = filled(self.rows, form.column)
        partners = _partners([cell_text(row[form.column]).strip().casefold() for row in rows])
        others = [rows[index] for index in partners] if partners else [row | {form.column: "?"} for row in rows]
        right, wrong = (self._score(rows, list(map(form.write, each))) for each in (rows, others))
        return Trial(form, rows, partners, right, wrong, self.sign)

    @property
    def _prompt(self) -> str:
        return transcript(self.rows[0]["prompt"])

    def _forms(
        self, given: str | None, labels: Collection[str], paid: Sequence[tuple[Row, str]]
    ) -> Iterator[AnswerStyle]:
        use, read = self.reward.use, self.read
        if use in ("code_tests", "puzzle_accuracy"):  # Their own columns hold tests, and no answers.
            columns = list(USUAL_COLUMNS)
        elif use in CHECKERS:
            columns = read
        else:
            named = [*self.reward.columns, *keys_in(self._prompt)]
            columns = [*(name for name in USUAL_COLUMNS if name in read), *read, *USUAL_COLUMNS, *named]
        # A column that only other rewards read holds their labels, and not whole answers.
        if given and filled(self.rows, given):
            columns = [*columns, given] if given in labels and given not in read else [given]
        for column in dict.fromkeys(name for name in columns if name != "prompt" and filled(self.rows, name)):
            if use in CHECKERS:
                yield from built_in_forms(use, column, self.reward.options.get("field") if column in read else None)
            else:
                # With whole answers at hand, JSON made of the other columns would hide those that fail.
                others = read if column in read else ()
                yield from guessed_forms(column, others, self._prompt, paid)

    def _is_promising(self, form: AnswerStyle, best: Trial) -> bool:
        scores = worst_if_missing(self.sign * best.right)
        worst = [index for index in scores.argsort(kind="stable") if filled([best.rows[index]], form.column)]
        rows = [best.rows[index] for index in worst[:_SCREENED_ROWS]]
        texts = list(map(form.write, rows))
        if not rows or (form.quoted and texts == list(map(replace(form, quoted=False).write, rows))):
            return False
        return bool((worst_if_missing(self.sign * self._score(rows, texts)) > scores[worst[: len(rows)]]).any())

    def _score(self, rows: list[Row], texts: list[str]) -> np.ndarray:
        return self.bench.score(self.reward.ungated, rows, texts, "the references")[0]


def _partners(references: list[str]) -> list[int] | None:
    count = len(references)
    if len(set(references)) < 2:
        return None
    return [
        next(other % count for other in range(index, index + count) if references[other % count] != reference)
        for index, reference in enumerate(references)
    ]
