"""Read rewards from a dump of rollouts, in any layout that training reads."""

from collections.abc import Sequence

import numpy as np

from trl_multiadv.analysis.replay.recorded import Recorded, find_names
from trl_multiadv.data.recorded.parts import Reader
from trl_multiadv.data.recorded.scores import Scores


def read_rewards(reader: Reader, rewards: Sequence[str] | None) -> Recorded:
    scores, notes = Scores(reader.parts), list(reader.notes)
    if not scores.count:
        raise ValueError(" ".join([f"{reader.files[0]} holds no rewards yet.", *notes]))
    if rewards:
        names = find_names(rewards, scores.names(spelt_too=True), "--rewards")
    else:
        choices = (scores.names(spelt_too) for spelt_too in (False, True))
        # A column that is always empty may be a reward that never applied, but is no reason to guess at one.
        found = ([name for name in each if scores.has_values(name) or not reader.guesses] for each in choices)
        names = next(filter(None, map(reader.rewards, found)), [])
        others = [name for name in scores.names() if name not in names and scores.has_values(name)]
        but = f", and not {', '.join(map(repr, others))}" if others else ""
        notes += [f"Taking {', '.join(map(repr, names))} as the rewards{but}; --rewards chooses."] * reader.guesses
    if not names:
        raise ValueError(f"{reader.files[0]} has no column of rewards. --rewards names them.")
    if (weights := scores.weights(names)) is None:
        notes.append("These files do not record the reward weights; --weights sets them.")
    for name in filter(scores.reweighted.__contains__, names):
        notes.append(f"Reward {name!r} has several weights within a batch. The first is used; --weights sets another.")
    grouping = scores.grouping()
    values = np.column_stack([scores.values(name)[grouping.rows] for name in names])
    return Recorded(names, values, grouping.group_sizes, grouping.batch_sizes, weights, notes)
