"""DAPO's dynamic sampling (arXiv 2503.14476): replace groups that carry no signal with groups of new prompts."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import compress, islice
from typing import cast

import torch
from accelerate.utils import gather_object
from torch import Tensor
from trl.trainer.utils import pad

from ..attach.adapter import SamplingView
from ..rollout import Batch, Inputs, Rollout, joined, tensors, written
from ..setup import Setup
from .generation import Generation
from .rows import ANY_TASK, MoreRows, own_inputs
from .shares import in_turn


class DynamicSampling:
    """Every rank sees the same gathered rewards and the same order of prompts, so all make the same choices.

    With `task_shares`, a group is replaced only by one of its own task, or the easiest to vary would take over.
    """

    def __init__(self, trl: SamplingView, setup: Setup, generation: Generation, warn: Callable[[str], None]) -> None:
        self._trl, self._generation, self._warn = trl, generation, warn
        self._reward, self._limit = setup.sampling_reward, setup.options.dynamic_sampling_rounds
        self._targets = [at for at, name in enumerate(setup.names) if name in (setup.options.reward_targets or ())]
        self._column = setup.options.task_column if setup.options.task_shares else None
        self.more = MoreRows(trl, self._column)

    def rollouts(self, inputs: Inputs, weights: Tensor) -> tuple[Rollout, list[Rollout]]:
        trl = self._trl
        total = len(inputs) * trl.accelerator.num_processes
        wanted = total // trl.num_generations
        tried = set(gather_object([repr(row.get("prompt")) for row in inputs]))
        rounds, signal = [], torch.zeros(0, dtype=torch.bool)
        tasks: list[str] = []
        while True:
            rounds.append(self._generation.roll_out(inputs))
            signal = torch.cat([signal, self._has_signal(rounds[-1], weights)])
            tasks += map(str, rounds[-1].tasks[:: trl.num_generations]) if self._column else [ANY_TASK] * wanted
            lacking = Counter(tasks[:wanted]) - Counter(compress(tasks, signal.tolist()))
            if not lacking or len(rounds) >= self._limit:
                break
            inputs = own_inputs(trl, self._draw(list(islice(in_turn(lacking), wanted)), tried))

        figures = {
            "dynamic_sampling/rounds": len(rounds),
            "dynamic_sampling/frac_groups_with_signal": signal.double().mean().item(),
            "dynamic_sampling/frac_batch_filled": (wanted - lacking.total()) / wanted,
        }
        if lacking:
            self._warn(
                f"Dynamic sampling did not fill the batch in {self._limit} rounds, so groups with no signal fill the "
                "rest. dynamic_sampling/frac_batch_filled shows how often. The prompts may be too easy or too hard."
            )
        if len(rounds) == 1:
            return replace(rounds[0], figures=figures), rounds
        groups = _fill(Counter(tasks[:wanted]), tasks, signal)
        chosen = torch.arange(total * len(rounds)).view(-1, trl.num_generations)[groups].flatten()
        return replace(self._merge(rounds, chosen), figures=figures), rounds

    def _has_signal(self, rollout: Rollout, weights: Tensor) -> Tensor:
        varies, counts = rollout.varies, weights != 0
        counts[self._targets] = True  # A target's weight is set after sampling, from all the rounds.
        in_any = (varies & counts).any(-1)
        if self._reward is None:
            return in_any
        # A task that the chosen reward does not apply to could never fill its share.
        exempt = rollout.grouped_rewards[..., self._reward].isnan().all(1) & bool(self._column)
        return torch.where(exempt, in_any, varies[:, self._reward])

    def _draw(self, tasks: list[str], tried: set[str]) -> list[int]:
        rows: list[int] = []
        skips_left = len(tried) + len(tasks)  # A dataset with too few distinct prompts has to repeat them.
        while len(rows) < len(tasks):
            row = self.more.next(tasks[len(rows)])
            cells: dict[str, object] = self._trl.train_dataset[row]
            prompt = repr(cells.get("prompt"))
            if prompt in tried and skips_left:
                skips_left -= 1
            else:
                tried.add(prompt)
                rows.append(row)
        return rows

    def _merge(self, rounds: list[Rollout], chosen: Tensor) -> Rollout:
        """Deal the chosen rows of all rounds and ranks out to the ranks again."""
        trl, first = self._trl, rounds[0]
        own = [{key: value.cpu() for key, value in tensors(each.batch).items() if value.ndim} for each in rounds]
        parts: list[dict[str, Tensor]] = [part for each in own for part in gather_object([each])]
        mine = [divmod(row, len(parts[0]["advantages"])) for row in chosen[first.rows].tolist()]

        token = trl.tokenizer.pad_token_id
        fillers = {"prompt_ids": token, "completion_ids": token, "tool_mask": 1, "sampling_mask": -1}
        merged = {}
        for key in own[0]:
            rows: list[Tensor] = [parts[part][key][row] for part, row in mine]
            side = "left" if key.startswith("prompt_") else "right"
            column: Tensor = pad(rows, fillers.get(key, 0), side) if rows[0].ndim else torch.stack(rows)
            merged[key] = column.to(trl.device)
        batch = cast(Batch, {**first.batch, **merged})
        batch["num_items_in_batch"] = trl.gather(written(batch).sum()).sum()
        return replace(joined(rounds).select(chosen.tolist()), batch=batch)


def _fill(places: Counter[str], tasks: list[str], signal: Tensor) -> list[int]:
    """The groups that take each task's places, those with signal first."""
    groups = []
    for group in (~signal).argsort(stable=True).tolist():
        places[tasks[group]] -= 1
        if places[tasks[group]] >= 0:
            groups.append(group)
    return groups
