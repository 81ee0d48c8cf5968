"""Every override of TRL's rollout loop, each handing over to a stage."""

import asyncio
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..replacing import replaced
from ..rewards.base import specs_of
from ..rewards.scorer import Result, Scorer
from ..rewards.spec import unique_names
from ..rewards.values import Scores
from ..trainer.sources.scoring import check_finite, raise_first
from ..trainer.sources.tags import TagReader, last_turn_start
from .adapter import Group, checked, moved, scores_own_rollouts, untied
from .credit import WindowCredit
from .options import LoopOptions
from .record import LoopRecord
from .weights import StreamWeights


class Hooks:
    """Comes before TRL's `AsyncRolloutLoop`, which scores one group at a time."""

    multiadv_options: LoopOptions

    async def setup(self) -> None:
        """TRL hands an error that is raised here to the trainer's process."""
        await self._trl_hook("setup")()
        self._multiadv = Stages(self, self.multiadv_options)

    async def _calculate_rewards(self, group: Group) -> np.ndarray:
        if not hasattr(self, "_multiadv"):
            raise RuntimeError("A subclass of async_loop's class must call `await super().setup()` in its setup.")
        return await self._multiadv.score(group, self._trl_hook("_calculate_rewards"))

    def compute_advantages(self, group: Group) -> np.ndarray:
        return self._multiadv.advantages_of(group)

    async def _score_group(self, group: Group) -> list[object]:
        samples: list[object] = await self._trl_hook("_score_group")(group)
        self._multiadv.check_kept(group, bool(samples))
        return samples

    def _trl_hook(self, name: str) -> Any:
        return getattr(super(), name)


class Stages:
    def __init__(self, loop: object, options: LoopOptions) -> None:
        self._loop = view = checked(loop)
        view.reward_func_names = names = unique_names(view.reward_func_names)
        self._setup = options.setup(specs_of(view.reward_funcs, names if scores_own_rollouts(loop) else names[:-1]))
        self._scorer = Scorer(self._setup.rewards)
        self._weights, self._credit = StreamWeights(self._setup), WindowCredit(self._setup, options.window)
        self._record = LoopRecord(view, self._setup, self._weights, Path(view.config.output_dir))
        self._latest: tuple[Group, Tensor] | None = None
        self._asked = False

    async def score(self, group: Group, calculate: Any) -> np.ndarray:
        """TRL's rewards, [rewards, completions], once the group's advantages are known and recorded."""
        scores = await self._calculate(group, calculate)
        rewards = torch.from_numpy(scores[: len(self._setup.names)].T.copy())
        check_finite(rewards, self._setup.names, _where(group))
        self._record.advance()
        weights = self._weights.observe(rewards)
        credit = self._credit.assign(rewards, weights, self._weights.mix)
        self._record.add(group, weights, credit)
        self._latest, self._asked = (group, credit.advantages), False
        return untied(scores) if credit.advantages.any() else scores

    def advantages_of(self, group: Group) -> np.ndarray:
        if self._latest is None or self._latest[0] is not group:
            raise moved("compute_advantages did not follow _calculate_rewards")
        self._asked = True
        return self._latest[1].numpy()

    def check_kept(self, group: Group, kept: bool) -> None:
        if self._latest is None or not self._asked:
            raise moved("a group was scored without compute_advantages, or a subclass's did not call ours")
        rows = zip(self._latest[1].tolist(), group.completions_sequences, strict=True)
        if not kept and sum(bool(advantage and sequences) for advantage, sequences in rows) > 1:
            raise moved("it dropped a group whose advantages are not 0")

    async def _calculate(self, group: Group, calculate: Any) -> np.ndarray:
        loop, size = self._loop, len(group.completions)
        scoring: list[asyncio.Future[list[Result]]] = []

        async def column(index: int, /, **batch: object) -> Scores:
            if not scoring:
                scoring.append(asyncio.ensure_future(self._scorer.score_async(batch, _where(group))))
            results = await scoring[0]
            raise_first([each.error for each in results if each.error], self._setup.rewards)
            return results[index].values

        with replaced(loop, "reward_funcs", [partial(column, index) for index in range(len(loop.reward_funcs))]):
            scores = await calculate(self._with_tags(group))
        if getattr(scores, "shape", None) != (len(loop.reward_func_names), size):
            raise moved("_calculate_rewards did not return a row for each reward")
        return scores

    def _with_tags(self, group: Group) -> Group:
        """Built-in rewards read the last turn as the model wrote it."""
        tokenizer, tagged = self._loop.tokenizer, copy(group)
        reader = TagReader(tokenizer, self._loop.eos_token_ids, tokenizer.chat_template)
        tagged.completions = list(group.completions)
        for row, sequences in enumerate(group.completions_sequences):
            if sequences:
                ids, start = sequences[-1].input_ids, last_turn_start(sequences[-1].completion_mask)
                tagged.completions[row] = reader.read(group.completions[row], ids[:start], ids[start:], None)
        return tagged


def _where(group: Group) -> str:
    return f"the group of row {group.row_index}"
