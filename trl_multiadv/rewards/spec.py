"""The one record of a reward. Factories, recipes and the config all fill it in, and everything later reads it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..names import suggest
from .inspection import RewardFunc
from .judges.judging import Judging
from .sharing import LastResult

# The config's mappings by reward name, each with the field that it sets.
BY_NAME = {"reward_targets": "target", "reward_schedules": "schedule", "reward_noise": "noise"}


class Gate(NamedTuple):
    reward: "RewardSpec"
    threshold: float


@dataclass(frozen=True, eq=False)
class RewardSpec:
    name: str
    func: RewardFunc
    """It takes TRL's keywords. Rewards with the same function share one call."""
    columns: tuple[str, ...] = ()
    pick: Callable[[object, Mapping[str, Any]], object] | None = None
    """If `func` gives several scores, this reward's, from its result and the batch."""
    per_turn: bool = False
    gates: tuple[Gate, ...] = ()
    tasks: frozenset[str] | None = None
    """The tasks that it applies to; None for all."""

    judge: Judging | None = None
    is_model: bool = False
    measures_kl: bool = False
    """It stands for a budget on the KL of some tasks, and the trainer fills in its values."""
    stored: str | None = None
    """The scores of recorded rollouts that it reads."""
    counts_tokens: bool = False
    max_tokens: int | None = None
    overlong: float = 0.0
    """Its score beyond `max_tokens`."""
    reads_environments: bool = False
    reads_conversation: bool = False
    scored_by_trl: bool = False
    """TRL fills its column, as it does for a reward model, and `func` is not called."""
    use: str = ""
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """With `use`, what a recipe's entry made it from."""
    last_result: LastResult = field(default_factory=LastResult, repr=False)

    weight: float = 1.0
    target: object = None
    schedule: object = None
    noise: object = None
    scale: object = None

    @property
    def ranks(self) -> bool:
        """Whether its scores mean something only within a group."""
        return self.judge is not None and self.judge.mode == "rank"

    @property
    def sign(self) -> int:
        """-1 if less is better."""
        if isinstance(self.target, Mapping):
            return -1 if self.target.get("at_least") is None else 1
        return -1 if self.weight < 0 else 1

    @property
    def ungated(self) -> "RewardSpec":
        return replace(self, gates=())

    @property
    def all_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for each in self.with_gates() for column in each.columns))

    @property
    def needs_environments(self) -> bool:
        return any(each.reads_environments for each in self.with_gates())

    def applies_to(self, task: str | None) -> bool:
        return self.tasks is None or task is None or task in self.tasks

    def with_gates(self) -> Iterator["RewardSpec"]:
        yield self
        for gate in self.gates:
            yield from gate.reward.with_gates()

    def behind(self, gate: "RewardSpec", threshold: float) -> "RewardSpec":
        if gate.ranks:
            raise ValueError(f"{gate.name!r} cannot be a gate: a rank's score has no meaning outside its group.")
        return replace(self, gates=(*self.gates, Gate(gate, threshold)))


def with_settings(specs: Sequence[RewardSpec], settings: Mapping[str, Any]) -> list[RewardSpec]:
    """A top-level setting wins over what a reward has of its own, reward by reward. None removes that."""
    found = {spec.name: spec for spec in specs}
    for key, own in BY_NAME.items():
        if not isinstance(given := settings.get(key) or {}, Mapping):
            raise ValueError(f"{key!r} must be a mapping, but is {given!r}.")
        for name, value in given.items():
            if name not in found:
                raise ValueError(f"`{key}` names {name!r}, which is not a reward. {suggest(name, found)}")
            found[name] = replace(found[name], **{own: value})
    weights = settings.get("reward_weights")
    for name, weight in zip(found, () if weights is None else weights, strict=False):
        found[name] = replace(found[name], weight=float(weight))
    return list(found.values())


def unique_names(names: Sequence[str]) -> list[str]:
    """TRL merges the metrics of rewards that share a name, so later ones become name_2, name_3 and so on."""
    result: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in result or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        result.append(candidate)
    return result
