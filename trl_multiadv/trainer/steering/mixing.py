"""The targets' terms of a batch, and what the advantages are with a mix of them."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...targets.directions import leave_one_out, with_terms
from ..rollout import Rollout
from ..stages import Assignment, ByTurn


def plain_advantages(rollout: Rollout, columns: list[int]) -> Tensor:
    """[prompts, generations, turns, targets]. The batch's mean of these times ∇ log π is each mean's gradient."""
    applies = (~rollout.rewards[:, columns].isnan()).double().mean(0)
    return (leave_one_out(rollout.grouped_returns[..., columns].double()) / applies).nan_to_num(0)


def by_token(rollout: Rollout, values: Tensor) -> Tensor:
    """From [prompts, generations, turns, targets], this rank's [rows, tokens, targets]. Unwritten tokens get 0."""
    own, turns = rollout.own(values.flatten(0, 1)), rollout.turns[..., None]
    return own.take_along_dim(turns.clamp(0, own.size(1) - 1), dim=1).masked_fill(turns < 0, 0)


def mixed(credit: Assignment, rollout: Rollout, columns: list[int], terms: Tensor, mix: Tensor) -> Assignment:
    """`credit` is that of the rewards without a target. `mix` has their share, and then each target's."""
    main, terms = mix[0].item(), terms * mix[1:]
    counts = torch.tensor([len(table) for table in rollout.turn_rewards] or 1).view(-1, 1)
    whole: Tensor = (terms.sum(2).flatten(0, 1) / counts).unflatten(0, terms.shape[:2])
    own = credit.explanation
    advantages, contributions = with_terms(own.advantages, own.contributions, main, columns, whole)
    explanation = replace(own, advantages=advantages, contributions=contributions)
    by_turn = credit.by_turn and ByTurn(*with_terms(*credit.by_turn, main, columns, terms))
    added = by_token(rollout, terms).sum(-1) if credit.advantages.ndim == 2 else rollout.own(whole.sum(-1).flatten())
    return Assignment(main * credit.advantages + added, explanation, by_turn, credit.figures)


def kl_terms(rollout: Rollout, columns: list[int], tasks: Mapping[int, str]) -> Tensor | None:
    """This rank's [rows, tokens, targets]. Unlike a reward, a KL also has a gradient of its own in each token."""
    if (slopes := rollout.batch.pop("kl_slopes", None)) is None:
        return None
    applies = torch.tensor(
        [[column in tasks and tasks[column] == task for column in columns] for task in rollout.tasks]
    )
    return slopes[..., None] * rollout.own((applies / applies.float().mean(0)).nan_to_num(0))[:, None]
