"""Which rewards take a dump's stored scores, and which columns the others need."""

from collections.abc import Sequence

from ....data.recorded.dump import Dump
from ....names import suggest
from ....rewards.spec import RewardSpec
from ....rewards.stored import stored


def with_stored(dump: Dump, specs: Sequence[RewardSpec]) -> list[RewardSpec]:
    """The dump's scores take the place of a reward with their name, unless that names its own."""
    found = []
    for spec in specs:
        named = [each.stored for each in spec.with_gates() if each.stored]
        for column in (column for column in named if dump.find_score(column) is None):
            raise ValueError(f"{dump.name} has no scores named {column!r}. {suggest(column, dump.score_names)}")
        found.append(spec if named or dump.find_score(spec.name) is None else stored(spec.name).spec)
    return found


def lacking_columns(dump: Dump, specs: Sequence[RewardSpec], task_column: str | None) -> dict[str, str]:
    """The columns that only a dataset can supply, each with who needs it."""
    needed = {task_column: "task_column"} if task_column else {}
    for spec in with_stored(dump, specs):
        needed |= dict.fromkeys(spec.all_columns, f"Reward {spec.name!r}")
    return {column: reader for column, reader in needed.items() if column not in (*dump.columns, "prompt")}
