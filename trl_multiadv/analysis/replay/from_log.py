"""Read rewards from the reward log of a run folder."""

from collections.abc import Sequence
from pathlib import Path

from trl_multiadv.analysis.replay.from_dump import read_rewards
from trl_multiadv.analysis.replay.recorded import Recorded
from trl_multiadv.data.recorded import from_log


def read_log(path: Path, rewards: Sequence[str] | None) -> Recorded:
    return read_rewards(from_log.read_log(path), rewards)
