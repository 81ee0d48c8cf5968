"""Read rewards from the tables that TRL writes with `log_completions=True`."""

from collections.abc import Sequence
from pathlib import Path

from trl_multiadv.analysis.replay.from_dump import read_rewards
from trl_multiadv.analysis.replay.recorded import Recorded
from trl_multiadv.data.recorded.from_trl import read_trl
from trl_multiadv.data.recorded.rows import step_of


def read_completions(paths: Sequence[Path], rewards: Sequence[str] | None) -> Recorded:
    return read_rewards(read_trl(sorted(paths, key=step_of)), rewards)
