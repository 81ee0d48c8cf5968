"""The only code that writes to TRL's metrics and to its table of completions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from trl.trainer.utils import print_prompt_completions_sample

from ...printable import printable
from ..rollout import Rollout
from .adapter import RewardView


@dataclass(frozen=True)
class _Header:
    """TRL reads a column's name as markup."""

    name: str

    def __rich__(self) -> Text:
        return Text(printable(self.name))


class Logs:
    def __init__(self, trl: RewardView) -> None:
        self._trl = trl
        self._evaluated_tokens: list[int] = []
        self._shows_recorded = False

    def add(self, figures: Mapping[str, float]) -> None:
        """TRL logs the mean of all that a name was given since the last log."""
        for name, value in figures.items():
            self._trl.metrics[self._trl.mode][name].append(value)

    def show(self, rollout: Rollout, advantages: list[float]) -> None:
        """Put a batch into the table. `rollout` holds only the completions that are trained on."""
        trl, table, recorded = self._trl, self._trl.table, rollout.placement is not None
        if recorded or self._shows_recorded:  # Evaluation's columns may be others, or of another kind.
            for column in table["prompt"], table["completion"], table["advantages"], table["rewards"], table["extra"]:
                column.clear()
        self._shows_recorded = recorded
        table["prompt"].extend(rollout.prompts)
        table["completion"].extend(rollout.completions)
        table["images"].extend(rollout.images)
        table["advantages"].extend(advantages)
        for name, values in zip(trl.reward_names, rollout.rewards.T.tolist(), strict=False):
            table["rewards"][name].extend(values)
        for name, cells in rollout.columns.items():
            table["extra"][name].extend(cells)
        if recorded:
            trl.metrics["train"]["num_tokens"] = [trl.state.num_input_tokens_seen]
        if not trl.training:
            self._evaluated_tokens.append(int(rollout.batch["num_items_in_batch"]))

    def since(self, name: str, count: int = 0) -> list[float]:
        """The training figures of that name since the last log, less the first `count`."""
        return self._trl.metrics["train"].get(name, [])[count:]

    @contextmanager
    def discarding(self) -> Iterator[None]:
        """What is logged within the block is dropped."""
        kept, self._trl.metrics = self._trl.metrics, {self._trl.mode: defaultdict(list)}
        try:
            yield
        finally:
            self._trl.metrics = kept

    @contextmanager
    def superseding(self) -> Iterator[None]:
        """What TRL's loss logs within the block takes the place of as many of its latest figures."""
        metrics = self._trl.metrics["train"]
        before = {name: len(values) for name, values in metrics.items()}
        yield
        for name, length in before.items():
            added = len(metrics[name]) - length
            del metrics[name][length - added : length]

    @contextmanager
    def logging(self, figures: Mapping[str, float]) -> Iterator[None]:
        """Have TRL log `figures` in place of its own. Its table is printed afterwards, so that names stay text."""
        trl, metrics = self._trl, self._trl.metrics[self._trl.mode]
        metrics.update({name: [value] for name, value in figures.items()})
        tokens, self._evaluated_tokens = self._evaluated_tokens, []
        for name in ("entropy", "kl"):  # In evaluation, TRL's means for each batch become one over all tokens.
            if sum(tokens) and len(metrics.get(name, ())) == len(tokens):
                metrics[name] = [sum(m * n for m, n in zip(metrics[name], tokens, strict=True)) / sum(tokens)]
        count, trl.completions_to_print = trl.completions_to_print, 0
        try:
            yield
        finally:
            trl.completions_to_print = count
        if trl.logs_completions and trl.accelerator.is_main_process:
            table = trl.table
            rewards: Any = {_Header(name): list(column) for name, column in table["rewards"].items()}
            extra: Any = {_Header(name): _inert(list(column)) for name, column in table["extra"].items()}
            prompts, texts, values = _inert(
                [list(table["prompt"]), list(table["completion"]), list(table["advantages"])]
            )
            print_prompt_completions_sample(prompts, texts, rewards, values, trl.state.global_step, count, extra=extra)


def _inert(value: Any) -> Any:
    """Text or messages, with control characters spelt out. TRL parses a tool call's arguments, and quotes them."""
    if isinstance(value, dict):
        return {key: item if key == "arguments" else _inert(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inert, value))
    return "\n".join(map(printable, value.expandtabs().split("\n"))) if isinstance(value, str) else value
