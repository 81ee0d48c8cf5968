"""A judge that scores each completion, grades it by a rubric, or ranks its group."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import SkipValidation

from ..validation import Count, Natural, Number, Seconds, Text, checked
from .base import Reward, make_reward
from .columns import Column
from .judges.asking import Asker, Connection
from .judges.judging import Judging
from .judges.questions import Messages, Question, ReplyFormat
from .judges.ranking import Ranking
from .judges.rubrics import MET, Rubric, read_rubric, refuse_file_name
from .judges.scoring import Scoring
from .judges.server import MAX_TOKENS
from .judges.wording import Wording

_CRITERIA = "How well does the response do what the prompt asks?"
_RANGES = {"score": (0.0, 10.0), "rank": (0.0, 1.0)}


@checked
def judge(
    judge: SkipValidation[Callable[[Messages], Any] | str],
    *,
    mode: Literal["score", "rubric", "rank"] = "score",
    criteria: Text | None = None,
    range: list[Number] | None = None,
    rubric: SkipValidation[Sequence[object] | None] = None,
    rubric_column: Text | None = None,
    prompt: Text | None = None,
    model: Text | None = None,
    api_key_env: Text | None = None,
    timeout: Seconds = 60.0,
    retries: Natural = 2,
    concurrency: Count = 16,
    max_tokens: Count | None = MAX_TOKENS,
    cache: Path | None = None,
    name: Text = "judge",
) -> Reward:
    """A judge's verdict, from 0 to 1; `None` where it gives no clear one.

    It raises if the server refuses for good, or if the judge gives no verdict in three batches in a row.

    Args:
        judge: An OpenAI-compatible base URL, or a sync or async function from chat messages to the reply's text.
        mode: `score` asks about each completion, `rubric` about each criterion of it, and `rank` about each group.
        criteria: What `score` and `rank` judge by.
        range: The lowest and highest score to ask for: by default 0 to 10 for `score`, and 0 to 1 for `rank`.
        rubric: One rubric for all rows. A criterion is text, or `{criterion, points}`.
        rubric_column: The column with each row's own rubric; `rubric` when neither argument is given.
        prompt: A template for the question, with `{prompt}`, `{completion}`, `{criteria}` and any dataset column.
            `rubric` has `{criterion}` in place of `{criteria}`, and `rank` has `{completions}`.
        model: The model to ask at the URL.
        api_key_env: The environment variable that holds the URL's key. Only OpenAI gets one without this.
        timeout: Seconds for one attempt at one question.
        retries: Further attempts after an error, a timeout or an unclear reply.
        concurrency: The most questions open at once, in each training process.
        max_tokens: The longest reply from the URL, with any reasoning. None leaves it to the server.
        cache: A file that keeps the verdicts for later runs.
        name: The reward's name.
    """
    of_rubric, of_others = {"rubric": rubric, "rubric_column": rubric_column}, {"criteria": criteria, "range": range}
    for key, value in (of_others if mode == "rubric" else of_rubric).items():
        if value is not None:
            raise ValueError(f"{key} has no effect with mode {mode!r}. Remove it, or choose another `mode`.")
    if rubric is not None and rubric_column:
        raise ValueError("Give rubric or rubric_column, not both.")
    if range is not None and (len(range) != 2 or range[0] >= range[1]):
        raise ValueError(f"range must be the lowest score and then the highest, such as [0, 10], not {range}.")
    refuse_file_name(criteria or "")
    form = MET
    if mode != "rubric":
        low, high = range or _RANGES[mode]
        form = ReplyFormat("score" if mode == "score" else "scores", low, high)
    (wording := Wording(prompt)).check(form, needs_criteria=mode == "rubric" or criteria is not None)
    source = Column(name, rubric_column or "rubric") if rubric is None else read_rubric(rubric)

    options = Connection(judge, model, api_key_env, timeout, retries, concurrency, max_tokens, cache)
    asker = Asker("The judge" if name == "judge" else f"The judge {name!r}", options, _as_messages)
    judging: Judging
    if mode == "rubric":
        judging = Rubric(name, asker, wording, source)
    else:
        judging = (Scoring if mode == "score" else Ranking)(name, asker, wording, form, criteria or _CRITERIA)
    own = [source.name] if mode == "rubric" and isinstance(source, Column) else []
    return make_reward(name, judging, [*own, *wording.columns], judge=judging)


def _as_messages(question: Question, again: bool) -> list[Messages]:
    return [question.messages(again)]
