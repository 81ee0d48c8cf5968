"""Read rewards from a dump of rollouts, in any layout that training reads."""

from collections.abc import Sequence

import numpy as np

from trl_multiadv.analysis.replay.recorded import Recorded, find_names
from trl_multiadv.data.recorded.parts import Reader
from trl_multiadv.data.recorded.scores import Scores


def read_rewards(reader: Reader, rewards: Sequence[str] | None) -> Recorded:
    scores, notes = Scores(reader.parts), list(reader.notes)
    if not scores.count:
        raise ValueError(f"{reader.files[0]} holds no rewards yet.")
    if rewards:
        names = find_names(rewards, scores.names(spelt_too=True), "--rewards")
    else:
        names = reader.rewards(scores.names() or scores.names(spelt_too=True))
        notes += [f"Taking {', '.join(map(repr, names))} as the rewards; --rewards chooses."] * reader.guesses
    if not names:
        raise ValueError(f"{reader.files[0]} has no column of rewards.")
    if (weights := scores.weights(names)) is None:
        notes.append("These files do not record the reward weights; --weights sets them.")
    grouping = scores.grouping()
    values = np.column_stack([scores.values(name)[grouping.rows] for name in names])
    return Recorded(names, values, grouping.group_sizes, grouping.batch_sizes, weights, notes)
