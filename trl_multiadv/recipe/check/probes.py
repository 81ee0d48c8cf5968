"""Score the references and junk with every reward."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from datasets import Dataset

from ...data.task_rows import rows_by_task
from ...rewards.spec import RewardSpec
from ...rewards.text import content_of, messages_of
from ...targets.bounds import Need
from ..build.recipe import Recipe
from .forms import CHECKERS, AnswerStyle, cell_text
from .references import USUAL_COLUMNS, Search, Trial, filled
from .scoring import Bench, Row

FEWEST_PROMPTS = 4  # Of each task.
PROBED_ROWS = 64  # Of each task.
_JUDGED_ROWS = 8  # A judge is paid for.
KINDS = {
    "references": "the references",
    "wrong": "another row's reference",
    "empty": "empty text",
    "prompt": "the prompt repeated",
    "most_common": "the most common reference",
    "cut_off": "a cut-off answer",
}


@dataclass
class Probed:
    """What one reward gave to made-up completions on the rows of one task."""

    reward: RewardSpec
    task: str | None
    form: AnswerStyle | None
    rows: list[Row]
    trial: Trial | None
    """Set only for a reward that judges correctness."""
    read: list[str]
    texts: dict[str, list[str]] = field(default_factory=dict)
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    failure: str | None = None


def choose_rows(recipe: Recipe, train: Dataset, prompts: int) -> tuple[dict[str | None, list[Row]], Dataset]:
    """Random training rows: each task's for the references and junk, and those to sample, by the tasks' shares."""
    tasks: Mapping[str | None, Sequence[int]] = {None: range(len(train))}
    shares: dict[str | None, float] = {None: 1.0}
    if recipe.mixture:
        tasks = rows_by_task(train, recipe.mixture.column)
        shares = {task: share for task, share in (recipe.setup.options.task_shares or {}).items() if share}
    rng, to_probe, to_sample = random.Random(recipe.args.seed), {}, []
    for task, share in shares.items():
        chosen = rng.sample(tasks[task], min(PROBED_ROWS, len(tasks[task])))
        to_probe[task] = [train[index] for index in chosen]
        count = max(round(prompts * share / sum(shares.values())), FEWEST_PROMPTS)
        to_sample += (chosen * count)[:count]  # With few rows, an environment may still make each group anew.
    return to_probe, train.select(to_sample)


def rewards_of(rewards: Sequence[RewardSpec], task: str | None) -> list[RewardSpec]:
    return [reward for reward in rewards if reward.applies_to(task)]


def direction(recipe: Recipe, name: str) -> int:
    """-1 if less of the reward is better."""
    if stated := next(reward.target for reward in recipe.setup.rewards if reward.name == name):
        return -1 if all(need.at_least is None for need in Need.by_task(stated).values()) else 1
    return -1 if weight_of(recipe, name) < 0 else 1


def weight_of(recipe: Recipe, name: str) -> float:
    return recipe.setup.rewards[recipe.setup.names.index(name)].weight


def columns_read(bench: Bench, reward: RewardSpec, rows: Sequence[Row], task_column: str | None) -> list[str]:
    """It also starts the reward's workers, whose start-up is then no part of its time."""
    if reward.reads_environments:
        return []
    if reward.judge:  # It names its columns, and a trial would be paid for.
        return [column for column in reward.columns if column != task_column]
    read = bench.columns_read(reward, rows[:2], ["{}"] * len(rows[:2]))
    if reward.use in CHECKERS:  # Its first is the one with the answers.
        read = list(reward.columns[:1])
    return [column for column in read if column != task_column]


def probe_task(
    recipe: Recipe,
    bench: Bench,
    task: str | None,
    rows: list[Row],
    read: Mapping[str, list[str]],
    given: str | None,
    paid: Mapping[str, Sequence[tuple[Row, str]]],
) -> list[Probed]:
    """`read` has the columns of each reward that applies to the task, and `paid` its best sampled completions."""
    rewards = [reward for reward in recipe.rewards if reward.name in read and not reward.needs_environments]
    rewards = [reward for reward in rewards if not reward.ranks]  # One text alone has no rank.
    labels = {column for columns in read.values() for column in columns}
    trials: dict[str, Trial] = {}
    for reward in rewards:
        if reward.use in CHECKERS or ":" in reward.use:
            search = Search(bench, reward, rows, direction(recipe, reward.name), read[reward.name])
            own = [(row, text) for row, text in paid[reward.name] if task_of(recipe, row) == task]
            if (trial := search.best(given, labels, own)) and search.judges_correctness(trial, given):
                trials[reward.name] = trial

    # The other rewards see the references as a correct completion would have them.
    bare = [AnswerStyle(column) for column in (given, *USUAL_COLUMNS) if column and filled(rows, column)]
    shared = next(iter([*(each.form for each in trials.values()), *bare]), None)
    probed = []
    for reward in rewards:
        trial = trials.get(reward.name)
        form = trial.form if trial else shared
        usable = filled(rows, form.column) if form else rows
        usable = usable[:_JUDGED_ROWS] if reward.judge and not trial else usable
        probed.append(Probed(reward, task, form, usable, trial, read[reward.name]))
        _score(bench, probed[-1])
    return probed


def task_of(recipe: Recipe, row: Row) -> str | None:
    return row[recipe.mixture.column] if recipe.mixture else None


def _score(bench: Bench, probed: Probed) -> None:
    rows, form, trial = probed.rows, probed.form, probed.trial
    texts = probed.texts = {"empty": [""] * len(rows), "prompt": [_question(row) for row in rows]}
    if form:
        references = [cell_text(row[form.column]) for row in rows]
        commonest = rows[references.index(Counter(references).most_common(1)[0][0])]
        texts["references"] = list(map(form.write, rows))
        texts["most_common"] = [form.write(commonest)] * len(rows)
        texts["cut_off"] = list(map(form.cut_off, rows))
    if trial:
        probed.scores["references"] = trial.right
        if trial.partners:
            texts["wrong"] = [texts["references"][index] for index in trial.partners]
            probed.scores["wrong"] = trial.wrong
    for kind in (kind for kind in texts if kind not in probed.scores):
        probed.scores[kind], failure = bench.score(probed.reward, rows, texts[kind], KINDS[kind])
        probed.failure = probed.failure or failure


def _question(row: Row) -> str:
    asked = [message for message in messages_of(row["prompt"]) if message.get("role", "user") == "user"]
    return content_of(asked[-1]) if asked else ""
