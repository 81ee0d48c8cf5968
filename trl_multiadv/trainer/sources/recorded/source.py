"""Fill each batch with the next recorded completions.

An epoch lays the shuffled groups end to end, and cuts them into batches. So a group may span several batches, in each
of which it is scored whole, and every completion is trained on once.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from trl.trainer.utils import pad, redact_secrets

from ....data.recorded.dump import open_dump
from ....data.task_rows import task_name
from ....rewards.stored import STORED_SCORES
from ....runs.completions import Scored
from ...attach.adapter import SamplingView, dataset_of
from ...rollout import Batch, Inputs, Placement, Rollout
from ...setup import Setup
from .groups import Completion, Groups
from .prompts import Row


class _Group(NamedTuple):
    completions: list[Completion]
    rewards: Tensor


class RecordedRollouts:
    """Every rank reads the dump for itself and draws the same order."""

    def __init__(self, trl: SamplingView, setup: Setup, path: str, warn: Callable[[str], None]) -> None:
        self._trl, self._warn, self._task_column = trl, warn, setup.options.task_column
        self._dump = open_dump(path)
        self._groups = Groups(trl, self._dump, setup, warn)
        self.scoring = self._groups.scoring
        self._kept, self.notes = np.zeros(0, dtype=int), list[str]()
        self.completions = self._drawn = 0
        self._epoch: tuple[int, np.ndarray, np.ndarray] | None = None
        self._last: dict[int, _Group] = {}
        sets = trl.eval_dataset
        self.hold_out(*([] if sets is None else sets.values() if isinstance(sets, dict) else [sets]))

    def describe(self) -> str:
        trl = self._trl
        stored = [spec.name for spec in self._groups.rewards if any(each.stored for each in spec.with_gates())]
        return (
            f"{self.completions} recorded completions in {len(self._kept)} groups, {trl.args.generation_batch_size} a "
            f"batch, with beta {trl.args.beta:g} and stored scores for {', '.join(stored) or 'no reward'}"
        )

    def hold_out(self, *datasets: Iterable[Row]) -> None:
        """Never train on these prompts."""
        trl = self._trl
        for rows in datasets:
            self._groups.hold_out(rows)
        self._kept, notes = self._groups.choose()
        self.notes, self._epoch = [*self._dump.notes, *notes], None
        self.completions = int(np.sum(self._dump.sizes[self._kept]))
        # TRL's loop takes the length of an epoch from its dataset, whose rows are not used.
        size = trl.args.generation_batch_size
        prompts = math.ceil(self.completions / size) * size // trl.num_generations
        trl.train_dataset = dataset_of([""] * prompts)

    def sample(self, completions: int) -> tuple[Inputs, Scored]:
        """About this many completions with their prompts' rows, from random groups cut to the commonest size."""
        sizes = self._dump.sizes[self._kept]
        size = min(int(np.bincount(sizes).argmax()), completions // 2)
        numbers = np.random.default_rng(self._trl.args.seed).permutation(self._kept[sizes >= size])
        groups = [self._groups.load(number)[:size] for number in numbers[: completions // size]]
        flat = [each for group in groups for each in group]
        tables = (each.unflatten(0, (-1, size)) for each in (self._groups.score(flat), *self._lengths(flat)))
        rewards, lengths, truncated = tables
        texts: list[list[object]] = [[each.text for each in group] for group in groups]
        rows = [{name: cell for name, cell in group[0].row.items() if name != STORED_SCORES} for group in groups]
        return rows, Scored(list(self._trl.reward_names), rewards, lengths, truncated, texts, [])

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._drawn, self._last = state.get("drawn", 0), {}

    def rollouts(self, inputs: Inputs, weights: Tensor) -> tuple[Rollout, list[Rollout]]:
        trl, size = self._trl, self._trl.args.generation_batch_size
        if not self._drawn:
            for note in self.notes:
                self._warn(note)
        numbers, begun, count = self._draw(size)
        groups = self._score(numbers)
        completions = [each for group in groups for each in group.completions]
        rewards, now = torch.cat([group.rewards for group in groups]), slice(begun, begun + count)
        lengths, truncated = self._lengths(completions)
        counted = ~rewards.isnan().all(1) & ~(truncated & trl.args.mask_truncated_completions)
        batch = self._batch(completions[now], counted[now])
        tasks = [task_name(each.row[self._task_column]) for each in completions] if self._task_column else []
        seen = Rollout(batch, rewards[now], lengths[now], truncated[now], count, trl.own_rows(size), tasks=tasks[now])

        sizes = torch.tensor([len(group.completions) for group in groups])
        width = int(sizes.max())
        real = torch.arange(width) < sizes.unsqueeze(1)
        places = real.flatten().nonzero().flatten()

        def spread(values: Tensor, padding: float) -> Tensor:
            return values.new_full((real.numel(), *values.shape[1:]), padding).index_copy(0, places, values)

        scores = spread(rewards, math.nan), spread(lengths, 0), spread(truncated, False)
        # The padding repeats its group's last completion.
        cells: list[int] = (real.flatten().cumsum(0) - 1).tolist()
        return Rollout(
            batch,
            *scores,
            width,
            seen.rows,
            tasks=[tasks[cell] for cell in cells if tasks],
            prompts=redact_secrets([completions[cell].row["prompt"] for cell in cells]),
            completions=redact_secrets([completions[cell].text for cell in cells]),
            figures=trl.take_reward_figures(),
            placement=Placement(real, places[now], first_new=int(begun > 0)),
        ), [seen]

    def _draw(self, size: int) -> tuple[list[int], int, int]:
        """The next batch's groups, how many completions of the first are done, and the batch's number of them."""
        args, total = self._trl.args, self.completions
        epoch, start = divmod(self._drawn, total)
        if self._epoch is None or self._epoch[0] != epoch:
            shuffled = np.random.default_rng([args.seed, epoch]).permutation(self._kept)
            order = shuffled if args.shuffle_dataset else self._kept
            self._epoch = epoch, order, np.cumsum(self._dump.sizes[order])
        _, order, ends = self._epoch
        count = min(size, total - start)
        self._drawn += count
        first, last = np.searchsorted(ends, [start, start + count - 1], side="right")
        return list(map(int, order[first : last + 1])), start - (int(ends[first - 1]) if first else 0), count

    def _score(self, numbers: list[int]) -> list[_Group]:
        """A group that the last batch began is not scored again."""
        new = {number: self._groups.load(number) for number in numbers if number not in self._last}
        scored = dict(self._last)
        if new:
            rewards = self._groups.score([each for group in new.values() for each in group])
            parts = rewards.split([len(group) for group in new.values()])
            scored |= {number: _Group(new[number], part) for number, part in zip(new, parts, strict=True)}
        self._last = {numbers[-1]: scored[numbers[-1]]} if self._drawn % self.completions else {}
        return [scored[number] for number in numbers]

    def _lengths(self, completions: Sequence[Completion]) -> tuple[Tensor, Tensor]:
        """Each completion's tokens, and whether it was cut off or will be."""
        lengths = torch.tensor([len(each.ids) for each in completions])
        limit = self._trl.args.max_completion_length or math.inf
        if (lengths > limit).any():
            self._warn(
                f"Some recorded completions are longer than max_completion_length, {limit} tokens. They are scored "
                "whole and trained on up to there; completions/clipped_ratio includes them."
            )
        return lengths, torch.tensor([each.truncated for each in completions]) | (lengths > limit)

    def _batch(self, completions: Sequence[Completion], counted: Tensor) -> Batch:
        """This rank's rows. Those that fill an epoch's last batch are masked, like those that do not count."""
        trl, size = self._trl, self._trl.args.generation_batch_size
        rows = [(each.prompt_ids, each.ids[: trl.args.max_completion_length]) for each in completions]
        trl.state.num_input_tokens_seen += sum(len(prompt) + len(ids) for prompt, ids in rows)
        rows = [(prompt, ids if counts else []) for (prompt, ids), counts in zip(rows, counted.tolist(), strict=True)]
        prompts, written = zip(*(rows + [(rows[-1][0], [])] * (size - len(rows)))[trl.own_rows(size)], strict=True)

        def padded(lists: Sequence[list[int]], side: str) -> tuple[Tensor, Tensor]:
            token, multiple = trl.tokenizer.pad_token_id, trl.args.pad_to_multiple_of
            ids: Tensor = pad([torch.tensor(each or [token]) for each in lists], token, side, multiple)
            mask: Tensor = pad([torch.tensor([1] * len(each) or [0]) for each in lists], 0, side, multiple)
            return ids.to(trl.device), mask.to(trl.device)

        (prompt_ids, prompt_mask), (ids, mask) = padded(prompts, "left"), padded(written, "right")
        tokens = torch.tensor(sum(len(each) for _, each in rows), device=trl.device)
        return Batch(
            prompt_ids=prompt_ids,
            prompt_mask=prompt_mask,
            completion_ids=ids,
            completion_mask=mask,
            num_items_in_batch=tokens,
        )
