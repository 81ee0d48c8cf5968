"""Credit for each token: GAE on the critic's values, which then learns from the same batch."""

import math

import torch
from accelerate.utils import gather_object
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ...estimators.explain import Explanation, explain
from ...estimators.gae import returns, token_advantages
from ...estimators.stats import Moments
from ...fast.support import head_of
from ..attach.adapter import ModelView
from ..rollout import Rollout, written
from ..setup import Setup
from ..speed.fast_path import FastPath
from ..stages import Assignment, ByTurn
from .critic import Critic
from .hidden_states import hidden_states


class CriticCredit:
    """Grids are [completions of all ranks, tokens that the model wrote, ...], so a tool's output takes no place."""

    def __init__(self, trl: ModelView, fast: FastPath, setup: Setup) -> None:
        self._trl, self._fast, self._setup = trl, fast, setup
        rate, add_up = setup.options.critic_learning_rate, lambda each: trl.accelerator.reduce(each, "sum")
        self.critic = Critic(setup.names, head_of(trl.model).in_features, rate, trl.args.seed, trl.device, add_up)

    def assign(self, rollout: Rollout, weights: Tensor) -> Assignment:
        trl, estimator, critic = self._trl, self._setup.estimator, self.critic
        wrote, completions = written(rollout.batch).bool(), len(rollout.rewards)
        turns = _grid(rollout.turns[wrote], wrote, completions, -1)
        paid = _payments(rollout, turns)
        targets = returns(paid, estimator.gamma)
        if trl.training:
            critic.units.observe(targets.flatten(0, 1))

        states = hidden_states(trl, self._fast, rollout.batch)
        values = _grid(critic.values(states), wrote, completions, math.nan)
        figures = self._figures(targets.flatten(0, 1), values.flatten(0, 1))
        own = turns[rollout.rows] >= 0
        if trl.training:
            critic.fit(states, targets[rollout.rows][own])

        # Where all completions earn the same, standardising would blow up the critic's errors, or a discount's
        # differences of length.
        silent = ~Moments(returns(paid, 1.0)[:, 0], (0,), ddof=0).varies
        if trl.training and trl.state.global_step < self._setup.options.critic_warmup_steps:
            silent[:] = True
        raw = token_advantages(paid, values, estimator.gamma, estimator.lam).masked_fill(silent, 0)
        tokens = explain(raw, estimator, weights)
        advantages = torch.zeros(wrote.shape, device=wrote.device)
        advantages[wrote] = tokens.advantages[rollout.rows][own].float().to(wrote.device)
        return Assignment(advantages, *_summaries(rollout, tokens, turns), figures)

    def _figures(self, targets: Tensor, values: Tensor) -> dict[str, float]:
        """Both are [tokens, rewards]. The critic has not yet learnt from them."""
        units, errors = self.critic.units, targets - values
        spread, left = (Moments(each, (0,), ddof=0).std.flatten() for each in (targets, errors))
        figures = {
            "loss": errors.square().nanmean(0) / units.variance,
            "explained_variance": 1 - (left / spread).square(),
        }
        return {
            f"critic/{name}/{figure}": value
            for figure, per_reward in figures.items()
            for name, value in zip(self._setup.names, per_reward.tolist(), strict=True)
            if math.isfinite(value)
        }


def _grid(tokens: Tensor, wrote: Tensor, completions: int, padding: float) -> Tensor:
    """Gather each rank's `tokens`, one for each true cell of `wrote`. Rows beyond `completions` pad an evaluation."""
    ranks: list[tuple[Tensor, Tensor]] = gather_object([(tokens.cpu(), wrote.sum(1).cpu())])
    tokens, counts = (torch.cat(parts) for parts in zip(*ranks, strict=True))
    filled = torch.arange(max(int(counts.max()), 1)) < counts[:, None]
    grid = tokens.new_full((*filled.shape, *tokens.shape[1:]), padding)
    grid[filled] = tokens
    return grid[:completions]


def _payments(rollout: Rollout, turns: Tensor) -> Tensor:
    """A turn's rewards at its last token, and NaN elsewhere. Without rewards per turn, a completion is one turn."""
    if rollout.turn_rewards:
        tables = pad_sequence(rollout.turn_rewards, batch_first=True, padding_value=math.nan)
    else:
        tables, turns = rollout.rewards[:, None].double(), turns.clamp(max=0)
    ends = (turns >= 0) & (turns != pad(turns, (-1, 1), value=-1))
    return tables.take_along_dim(turns.clamp(min=0)[..., None], dim=1).masked_fill(~ends[..., None], math.nan)


def _summaries(rollout: Rollout, tokens: Explanation, turns: Tensor) -> tuple[Explanation, ByTurn | None]:
    """For the record, the means over each completion's tokens, and over each turn's if a reward is given per turn."""

    def means(parts: Tensor, count: int) -> ByTurn:
        assert tokens.contributions is not None
        both = torch.cat([tokens.advantages[..., None], tokens.contributions], dim=-1)
        table = both.new_zeros(len(both), count + 1, both.size(-1))  # The first place takes the padding.
        table.scatter_reduce_(1, (parts + 1)[..., None].expand_as(both), both, "mean", include_self=False)
        table = table[:, 1:].unflatten(0, (-1, rollout.group_size))
        return ByTurn(table[..., 0], table[..., 1:])

    advantages, contributions = means(turns.clamp(max=0), 1)
    assert contributions is not None
    whole = Explanation(rollout.grouped_rewards.double(), advantages[:, :, 0], contributions[:, :, 0])
    return whole, means(turns, max(map(len, rollout.turn_rewards))) if rollout.turn_rewards else None
