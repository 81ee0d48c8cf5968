"""A batch as lines of the reward log."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ...targets.bounds import Targets
from ..rollout import Placement, Rollout
from ..setup import Setup
from ..sources.judges import reasons_of
from ..stages import Assignment, ByTurn


def logged_groups(
    setup: Setup, rollout: Rollout, placement: Placement, weights: Tensor, credit: Assignment, targets: Targets
) -> Iterator[dict[str, object]]:
    names, size, explanation = setup.names, rollout.group_size, credit.explanation
    lengths, truncated = (each.view(-1, size).tolist() for each in (rollout.lengths, rollout.truncated))
    per_reward = {"rewards": _short(explanation.rewards.mT)}
    if explanation.contributions is not None:
        per_reward["contributions"] = _short(explanation.contributions.mT)
    shared: dict[str, object] = {"estimator": setup.estimator.name}
    shared["weights"] = dict(zip(names, _short(weights), strict=True))
    if bounds := {name: target.model_dump() for name, target in targets.items() if name in names}:
        shared["targets"] = bounds

    for index, advantages in list(enumerate(_short(explanation.advantages)))[placement.first_new :]:
        real, first = slice(int(placement.real[index].sum())), index * size
        group: dict[str, object] = {"group": index - placement.first_new}
        group |= {"row": rollout.indices[first]} if rollout.indices else {}
        group |= ({"task": rollout.tasks[first]} if rollout.tasks else {}) | shared
        for key, values in per_reward.items():
            group[key] = {name: each[real] for name, each in zip(names, values[index], strict=True)}
        group |= {"advantages": advantages[real], "lengths": lengths[index][real]}
        if setup.options.log_reward_text:
            group |= {"prompt": rollout.prompts[first], "completions": rollout.completions[first : first + size][real]}
            group["truncated"] = truncated[index][real]
            if reasons := reasons_of(rollout, names, slice(first, first + real.stop)):
                group["reasons"] = reasons
        if credit.by_turn is not None:
            group["turns"] = _turns(names, index, rollout.turn_rewards[first : first + size], credit.by_turn)
        yield group


def _turns(names: Sequence[str], index: int, rewards: list[Tensor], by_turn: ByTurn) -> dict[str, object]:
    """A list of the turns' values wherever the group has a value for a completion."""

    def by_name(tables: Sequence[Tensor]) -> dict[str, object]:
        columns = [_short(table.mT) for table in tables]
        return {name: [each[column] for each in columns] for column, name in enumerate(names)}

    cuts = [(index, row, slice(len(table))) for row, table in enumerate(rewards)]
    turns: dict[str, object] = {"rewards": by_name(rewards)}
    if by_turn.contributions is not None:
        turns["contributions"] = by_name([by_turn.contributions[cut] for cut in cuts])
    return turns | {"advantages": [_short(by_turn.advantages[cut]) for cut in cuts]}


def _short(values: Tensor) -> list:
    """Nested lists of the shortest decimals that give back the same float32, with None for NaN."""
    decimals: np.ndarray = values.detach().float().numpy().astype(str).astype(float).astype(object)
    decimals[values.isnan().numpy()] = None
    return decimals.tolist()
