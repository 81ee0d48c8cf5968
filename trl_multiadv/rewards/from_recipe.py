"""Turn a recipe's `rewards:` list into reward functions."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict

from .. import rewards
from ..names import import_callable, suggest
from ..targets import Need
from ..validation import Number, Options, Text, errors_about, refuse_unknown
from .base import TRL_ARGUMENTS, Reward, columns_of, make_reward
from .by_task import TaskRewards, Tasks, for_tasks
from .classifier import ACCESS_OPTIONS
from .environment import has_own_reward, own_reward
from .inspection import RewardFunc, keywords, name_of, required
from .only_if import only_if
from .per_turn import per_turn
from .split_scores import Grader

# YAML 1.1 reads `1e-3` as text.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
# A mistyped URL must not be taken for a function, whose error would quote it with its key.
_URL = re.compile(r"^(?!.*\.py:\w+$).*[/?@]", re.DOTALL)


class _Entry(Options):
    """Any other key is an option of the reward that `use` names."""

    model_config = ConfigDict(extra="allow")

    use: Text
    name: Text | None = None
    weight: Number = 1.0
    only_if: Text | None = None
    threshold: Number = 1.0
    scale: object = None
    schedule: object = None
    noise: object = None
    score: Text | None = None
    per: Literal["completion", "turn"] = "completion"
    at_least: object = None
    at_most: object = None


# Recipes gave these to a user's function before entries had them, so a function with such a parameter still gets them.
_YIELDING_KEYS = ("score", "per", "at_least", "at_most")
# Each grader, with the `use` and the options that made it.
_Graders = list[tuple[object, Grader]]


@dataclass(frozen=True)
class RecipeReward:
    """One entry of the list. `func` goes into `reward_funcs`."""

    name: str
    func: RewardFunc
    weight: float = 1.0
    columns: tuple[str, ...] = ()
    max_tokens: int | None = None
    scale: Any = None
    schedule: Any = None
    noise: Any = None
    target: dict[str, object] | None = None
    reads_environments: bool = False
    """It can score only completions that were made in an environment."""
    tasks: Tasks | None = None
    """The tasks of a mixture that it applies to; None for all."""
    grader: Grader | None = None
    use: str = ""
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The entry's keys for the function or factory."""
    ungated: RewardFunc | None = None
    """Where the entry has `only_if`, the function without it."""

    def applies_to(self, task: str) -> bool:
        return self.tasks is None or task in self.tasks


def build_rewards(
    entries: Any,
    base: Path | None = None,
    environment: type | None = None,
    tasks: TaskRewards | None = None,
    settings: Mapping[str, Any] = {},
) -> list[RecipeReward]:
    """Build the rewards in the recipe's order. A relative `file.py` is sought here, then in `base`.

    The own reward of the class `environment` comes last, unless an entry uses it. `settings` are the recipe's.
    """
    if has_own_reward(environment) and isinstance(entries := entries or [], list | tuple):
        uses = [each.get("use") if isinstance(each, Mapping) else each for each in entries]
        entries = entries if "environment" in uses else [*entries, "environment"]
    if not isinstance(entries, list | tuple) or not entries:
        raise ValueError("`rewards` must be a list of at least one entry, such as `- {use: math_accuracy}`.")
    built: dict[str, RecipeReward] = {}
    gates: dict[str, tuple[str, float]] = {}
    graders: _Graders = []
    for position, given in enumerate(entries, start=1):
        given = {"use": given} if isinstance(given, str) else given
        label = (given.get("name") or given.get("use")) if isinstance(given, Mapping) else None
        with errors_about(f"Reward {position} ({label})" if label else f"Reward {position}"):
            if not isinstance(given, Mapping):
                raise ValueError(f"An entry must be a mapping such as {{use: math_accuracy}}, not {given!r}.")
            if "use" not in given:
                raise ValueError(f"`use` is missing. Give 'file.py:function' or one of: {', '.join(_BUILT_IN)}.")
            reward = _build(entry := _parse(given, base), base, graders, environment, settings)
            if reward.name in built:
                raise ValueError(f"An earlier reward is also named {reward.name!r}. Give each its own `name`.")
            if entry.only_if:
                gates[reward.name] = entry.only_if, entry.threshold
            elif "threshold" in given:
                raise ValueError("threshold applies only with `only_if`.")
        built[reward.name] = reward
    if tasks:
        _apply_tasks(built, tasks, {name: gate for name, (gate, _) in gates.items()})
    _apply_gates(built, gates)
    return list(built.values())


_COMBINATORS = ("only_if", "per_turn", "split_scores")
_BUILT_IN = {name: getattr(rewards, name) for name in rewards.__all__ if name not in _COMBINATORS}


def _parse(given: Mapping[str, Any], base: Path | None) -> _Entry:
    use, keys = given["use"], [key for key in _YIELDING_KEYS if key in given]
    taken = keywords(import_callable(use, base)) if keys and isinstance(use, str) and ":" in use else {}
    entry = _Entry.parse({key: value for key, value in given.items() if key not in keys or key not in taken})
    assert entry.model_extra is not None
    entry.model_extra.update({key: given[key] for key in keys if key in taken})
    return entry


def _build(
    entry: _Entry, base: Path | None, graders: _Graders, environment: type | None, settings: Mapping[str, Any]
) -> RecipeReward:
    use, given = entry.use, dict(entry.model_extra or {})
    func: RewardFunc
    grader = _grader(use, given, base, graders) if entry.score else None
    if grader and entry.score:
        func = grader.reward(entry.score)
    elif ":" in use:
        func = _own_reward(import_callable(use, base), given)
    elif use == "environment":
        refuse_unknown(given, _Entry.model_fields)
        func = own_reward(environment)
    elif use in _BUILT_IN:
        if entry.per == "turn":
            raise ValueError(f"{use} scores a whole completion. `per: turn` is for a function that scores each turn.")
        if use == "stored" and entry.name:
            given.setdefault("column", entry.name)
        _check_options(_BUILT_IN[use], given)
        # In Python these options take an object; a recipe names it.
        if isinstance(given.get("judge"), str) and not _URL.search(given["judge"]):
            given["judge"] = import_callable(given["judge"], base)
        if isinstance(given.get("schema"), str) and base and not Path(given["schema"]).expanduser().exists():
            given["schema"] = base / given["schema"]
        if use == "reward_model":
            given = _with_hub_settings(given, base, settings)
        own_name = {"name": entry.name} if entry.name and "name" in keywords(_BUILT_IN[use]) else {}
        func = _BUILT_IN[use](**given, **own_name)  # Its figures are logged under that name.
    else:
        nearest = suggest(use, [*_BUILT_IN, "environment"])
        raise ValueError(f"Unknown reward {use!r}. {nearest} Your own is 'file.py:function'.")

    default_name = name_of(func) if use == "reward_model" else use.rpartition(":")[2]
    if use == "stored":
        default_name = given["column"]
    if environment and use == "environment":
        default_name = environment.__name__
    name = entry.name or entry.score or default_name
    reward = RecipeReward(name, func, entry.weight, scale=entry.scale, schedule=entry.schedule, noise=entry.noise)
    bounds = {"at_least": entry.at_least, "at_most": entry.at_most}
    if target := {key: bound for key, bound in bounds.items() if key in entry.model_fields_set}:
        if all(bound is None for bound in target.values()):
            raise ValueError(f"{min(target)} is empty. Give a number, or remove it.")
        Need.by_task(target)
        if "weight" in entry.model_fields_set:
            raise ValueError("A target sets its reward's weight. Remove `weight`, or the target.")
        reward = replace(reward, target=target)
    reward = replace(reward, use=use, options=given)
    needs = required(import_callable(use, base) if entry.score else func)
    reward = replace(_with_function(reward, func), reads_environments="environments" in needs, grader=grader)
    if reward.reads_environments and environment is None:
        raise ValueError("The function takes `environments`, and the recipe has no `environment`.")
    return _with_function(reward, per_turn(reward.func)) if entry.per == "turn" else reward


def _with_hub_settings(given: dict[str, Any], base: Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A reward model is reached as the policy is, and its folder may lie beside the recipe."""
    shared = {**settings, **(settings.get("model_init_kwargs") or {})}
    access = {key: shared[key] for key in ACCESS_OPTIONS if shared.get(key)}
    if isinstance(own := given.get("model_init_kwargs") or {}, Mapping):
        given = given | {"model_init_kwargs": {**access, **own}}
    if isinstance(model := given["model"], str):
        folders = Path(model).expanduser(), (base or Path()) / model
        given = given | {"model": next((str(each) for each in folders if model and each.is_dir()), model)}
    return given


def _grader(use: str, given: dict[str, Any], base: Path | None, graders: _Graders) -> Grader:
    if ":" not in use:
        raise ValueError(f"`score` is for your own function that returns several scores, and {use} returns one.")
    source = import_callable(use, base), given
    if not (known := [grader for other, grader in graders if other == source]):
        grade = _own_reward(source[0], dict(given))
        known = [Grader(_named(use.rpartition(":")[2], grade))]
        graders.append((source, known[0]))
    return known[0]


def _with_function(reward: RecipeReward, func: RewardFunc) -> RecipeReward:
    named = _named(reward.name, func)
    return replace(reward, func=named, columns=named.columns, max_tokens=named.max_tokens)


def _named(name: str, func: RewardFunc) -> Reward:
    max_tokens = func.max_tokens if isinstance(func, Reward) else None
    return make_reward(name, func, columns_of(func), max_tokens, reads_text=False)


def _own_reward(func: Callable[..., Any], given: dict[str, Any]) -> RewardFunc:
    """A user's reward with its options bound, or the reward that a user's factory or class makes from them."""
    given |= {key: float(text) for key, text in given.items() if isinstance(text, str) and _EXPONENT.fullmatch(text)}
    is_reward = not inspect.isclass(func) and (TRL_ARGUMENTS & keywords(func).keys() or _takes_any(func))
    _check_options(func, given, is_reward=bool(is_reward))
    reward = (partial(func, **given) if given else func) if is_reward else func(**given)
    if not callable(reward):
        raise ValueError("The function must take `completions` and `**kwargs`, or return a function that does.")
    if not _takes_any(reward):
        raise ValueError("The function must accept `**kwargs`: TRL passes every dataset column, and more, by name.")
    return reward


def _check_options(func: Callable[..., Any], given: Mapping[str, Any], is_reward: bool = False) -> None:
    # A reward's own **kwargs would swallow a misspelt key, so only its named parameters count.
    refuse_unknown(given, [*(name for name in keywords(func) if name not in TRL_ARGUMENTS), *_Entry.model_fields])
    if not is_reward and (missing := [name for name in required(func) if name not in given]):
        raise ValueError(f"The option {missing[0]!r} is required.")


def _takes_any(func: Callable[..., Any]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in inspect.signature(func).parameters.values())


def _apply_tasks(built: dict[str, RecipeReward], mixture: TaskRewards, gates: Mapping[str, str]) -> None:
    tasks = mixture.resolve(built, gates)
    for grader in dict.fromkeys(reward.grader for reward in built.values() if reward.grader):
        # One call covers the rows of all its scores, and each score then keeps its own.
        covered = Tasks().union(*(tasks[name] for name, reward in built.items() if reward.grader is grader))
        grader.grades = for_tasks(grader.grades, mixture.column, covered)
    for name, reward in built.items():
        if len(tasks[name]) == len(mixture.named):
            continue
        assert isinstance(reward.func, Reward)
        kept = for_tasks(reward.func, mixture.column, tasks[name], whole_batch=reward.grader is not None)
        built[name] = replace(_with_function(reward, kept), tasks=tasks[name])


def _apply_gates(built: dict[str, RecipeReward], gates: Mapping[str, tuple[str, float]]) -> None:
    for name, (gate, _) in gates.items():
        if gate not in built:
            others = [other for other in built if other != name]
            raise ValueError(f"Reward {name!r}: only_if names no reward: {gate!r}. {suggest(gate, others)}".strip())
    try:
        order = list(TopologicalSorter({name: [gate] for name, (gate, _) in gates.items()}).static_order())
    except CycleError as error:
        raise ValueError(f"only_if forms a cycle: {' -> '.join(reversed(error.args[1]))}.") from None
    for name in filter(gates.__contains__, order):
        gate, threshold = gates[name]
        func, gate_func = built[name].func, built[gate].func
        built[name] = _with_function(replace(built[name], ungated=func), only_if(func, gate_func, threshold))
        if built[gate].reads_environments:
            built[name] = replace(built[name], reads_environments=True)
