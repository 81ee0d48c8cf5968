"""A recipe's `mixture`: several tasks, each with its own data, share and rewards, as one dataset."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from datasets import Dataset
from pydantic import BeforeValidator, Field

from trl_multiadv.data.arguments import DataArguments
from trl_multiadv.data.held_out import unseen
from trl_multiadv.data.loading import load_splits
from trl_multiadv.data.table import Table, stack
from trl_multiadv.names import suggest
from trl_multiadv.rewards.inspection import TRL_ARGUMENTS
from trl_multiadv.validation import Number, Options, Text, errors_about, refuse_unknown

logger = logging.getLogger(__name__)

_DATA_KEYS = [item.name for item in fields(DataArguments)]
_TRL_COLUMNS = TRL_ARGUMENTS | {"prompt", "completion", "image", "images", "tools"}


def _names(given: object) -> object:
    if isinstance(given, list) and any(isinstance(each, Mapping) for each in given):
        raise ValueError("`rewards` takes names here. Define each reward in the recipe's own `rewards`.")
    return [given] if isinstance(given, str) else given or []


class _OwnKeys(Options):
    share: Annotated[Number, Field(ge=0)] = 1.0
    rewards: Annotated[list[Text], BeforeValidator(_names)] = []  # noqa: RUF012


@dataclass(frozen=True)
class Task:
    data: DataArguments
    share: float
    rewards: list[str]
    is_unrewarded: bool = False
    """It says `rewards: []`, so not even the rewards that no task names apply."""


@dataclass(frozen=True)
class Mixture:
    parts: dict[str, Task]
    column: str
    """The column that gets each row's task."""

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> "Mixture":
        """From a recipe's settings, whose data keys are the parts' defaults."""
        defaults = {key: settings[key] for key in _DATA_KEYS if key in settings}
        parts = {}
        for name, given in settings["mixture"].items():
            if isinstance(name, bool | None) or not str(name).strip():
                raise ValueError(f"A task of the mixture is named {name!r}. In YAML, put its name in quotes.")
            with errors_about(f"Task {str(name)!r}"):
                parts[str(name)] = _part(given, defaults)
        if (shared := defaults.get("dataset_name")) and all(
            part.data.dataset_name != shared for part in parts.values()
        ):
            logger.warning("dataset_name has no effect, since every task of the mixture has its own.")
        if len({part.data.prompt_format for part in parts.values()}) > 1:
            raise ValueError("All tasks of a mixture need the same prompt_format, since TRL takes one for a batch.")
        if (column := settings.get("task_column") or "task") in _TRL_COLUMNS:
            raise ValueError(f"task_column cannot be {column!r} in a mixture: TRL uses that name itself.")
        return cls(parts, column)

    def tasks_of(self, rewards: Collection[str], gates: Mapping[str, str]) -> dict[str, frozenset[str]]:
        """Each reward's tasks. One that none names applies to all, or to those of its gate."""
        named = {task: part.rewards for task, part in self.parts.items() if not part.is_unrewarded}
        for task, names in named.items():
            for name in names:
                if name not in rewards:
                    raise ValueError(f"Task {task!r} names {name!r}, which is not a reward. {suggest(name, rewards)}")
        own = {name: frozenset(task for task, names in named.items() if name in names) for name in rewards}
        tasks = {name: own[name] or frozenset(named) for name in rewards}
        for name, gate in [*gates.items()] * len(gates):  # A gate may itself be gated.
            tasks[name] &= tasks.get(gate, tasks[name])
            if ungated := own[name] - tasks[name]:
                raise ValueError(f"Task {min(ungated)!r} names the reward {name!r}, so it needs its gate {gate!r} too.")
        if idle := [task for task in named if not any(task in each for each in tasks.values())]:
            raise ValueError(f"No reward applies to task {idle[0]!r}. Name its own, as in `rewards: [{min(rewards)}]`.")
        return tasks

    def config(self, shares: object) -> dict[str, object]:
        """The settings that the mixture stands for. `shares` is the key task_shares, which wins, so that a flag can."""
        if not isinstance(given := shares or {}, dict):
            raise ValueError(f"'task_shares' must be a mapping, but is {shares!r}.")
        given = {str(name): share for name, share in given.items()}
        with errors_about("task_shares"):
            refuse_unknown(given, self.parts)
        return {
            "task_column": self.column,
            "task_shares": {name: part.share for name, part in self.parts.items()} | given,
            "prompt_format": next(iter(self.parts.values())).data.prompt_format,
        }

    def load(
        self,
        required: Mapping[str, Mapping[str, str]],
        base: Path | None,
        whole_rows: bool = False,
        spare: bool = False,
    ) -> tuple[Dataset, Dataset | None]:
        """As `load_splits`, with the columns that each task's rewards require. Each task holds out its own rows."""
        train, held_out = {}, {}
        for name, part in self.parts.items():
            columns = {column: reward for column, reward in required[name].items() if column != self.column}
            with errors_about(f"Task {name!r}"):
                train[name], rows = load_splits(
                    part.data, required_columns=columns, base=base, whole_rows=whole_rows, spare=spare
                )
            if rows is not None:
                held_out[name] = rows
            if self.column in train[name].column_names:
                logger.warning(
                    "Task %r: its own column %r now holds the task's name. To keep both, set task_column to another.",
                    *(name, self.column),
                )
        if not held_out:
            return self._joined(train).dataset, None
        if unscored := [name for name in self.parts if name not in held_out]:
            logger.warning("Task %r has no held-out rows, so it gets no figures. Set its eval_size.", unscored[0])
        # A reward's column must be there even if its task holds out nothing.
        trained = self._joined(train)
        scored = self._joined({name: held_out.get(name) or train[name].select([]) for name in train})
        # Whole rows of two tasks differ in the task, and `load_splits` has looked within each.
        return trained.dataset, (scored if whole_rows else unseen(scored, trained)).dataset

    def _joined(self, datasets: Mapping[str, Dataset]) -> Table:
        tasks = [name for name, rows in datasets.items() for _ in range(len(rows))]
        return Table.from_dataset(stack(list(datasets.values())), "the mixture").with_column(self.column, tasks)


def _part(given: object, defaults: Mapping[str, Any]) -> Task:
    if not isinstance(given, Mapping):
        raise ValueError(f"It must be a mapping such as {{dataset_name: math.jsonl, share: 1}}, not {given!r}.")
    refuse_unknown(given, [*_OwnKeys.model_fields, *_DATA_KEYS])
    own = _OwnKeys.parse({key: value for key, value in given.items() if key not in _DATA_KEYS})
    data = DataArguments(**{**defaults, **{key: value for key, value in given.items() if key in _DATA_KEYS}})
    if not data.dataset_name:
        raise ValueError("It needs 'dataset_name'.")
    return Task(data, own.share, own.rewards, given.get("rewards") == [])
