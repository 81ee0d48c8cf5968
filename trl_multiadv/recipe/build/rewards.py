"""Turn a recipe's `rewards:` list into the rewards' records."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict

from ... import rewards
from ...conversations.protocol import PLAIN_SCORE
from ...data.mixture import Mixture
from ...names import import_callable, suggest
from ...rewards.base import spec_of
from ...rewards.classifier import ACCESS_OPTIONS
from ...rewards.environment import has_own_reward, own_reward
from ...rewards.inspection import TRL_ARGUMENTS, RewardFunc, keywords, required
from ...rewards.spec import BY_NAME, RewardSpec, with_settings
from ...rewards.split_scores import Grader
from ...targets.bounds import SIDES, Need
from ...validation import Number, Options, Text, errors_about, refuse_unknown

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


# Each grader, with the `use` and the options that made it.
_Graders = list[tuple[object, Grader]]


def build_rewards(
    entries: Any,
    base: Path | None = None,
    environment: type | None = None,
    mixture: Mixture | None = None,
    settings: Mapping[str, Any] = {},
) -> list[RewardSpec]:
    """Build the rewards in the recipe's order. A relative `file.py` is sought here, then in `base`.

    The own reward of the class `environment` comes last, unless an entry uses it. `settings` are the recipe's.
    """
    if has_own_reward(environment) and isinstance(entries := entries or [], list | tuple):
        uses = [each.get("use") if isinstance(each, Mapping) else each for each in entries]
        entries = entries if "environment" in uses else [*entries, "environment"]
    if not isinstance(entries, list | tuple) or not entries:
        raise ValueError("`rewards` must be a list of at least one entry, such as `- {use: math_accuracy}`.")
    built: dict[str, RewardSpec] = {}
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
            reward = _build(entry := _Entry.parse(given), base, graders, environment, settings)
            if reward.name in built:
                raise ValueError(f"An earlier reward is also named {reward.name!r}. Give each its own `name`.")
            if entry.only_if:
                gates[reward.name] = entry.only_if, entry.threshold
            elif "threshold" in given:
                raise ValueError("threshold applies only with `only_if`.")
        built[reward.name] = reward
    if mixture:
        tasks = mixture.tasks_of(built, {name: gate for name, (gate, _) in gates.items()})
        built |= {name: replace(built[name], tasks=own) for name, own in tasks.items() if own != set(mixture.parts)}
    _apply_gates(built, gates)
    if (weights := settings.get("reward_weights")) is not None and len(weights) != len(built):
        raise ValueError(f"reward_weights has {len(weights)} values for the rewards {', '.join(built)}.")
    return with_settings(list(built.values()), settings)


def as_settings(specs: list[RewardSpec], estimator_kwargs: object) -> dict[str, Any]:
    """The config's fields that say what the records do, for TRL, checkpoints and trackers."""
    values: dict[str, Any] = {"reward_weights": [spec.weight for spec in specs]}
    for key, own in BY_NAME.items():
        values[key] = {spec.name: value for spec in specs if (value := getattr(spec, own)) is not None} or None
    options = estimator_kwargs or {}
    # A list of scales names every reward, and so wins. A single one is the default.
    if isinstance(options, dict) and isinstance(default := options.get("scale"), str | None):
        scales = [default if spec.scale is None else spec.scale for spec in specs]
        values |= {"estimator_kwargs": options | {"scale": scales}} if scales != [default] * len(specs) else {}
    return values


_COMBINATORS = ("only_if", "per_turn", "split_scores")
_BUILT_IN = {name: getattr(rewards, name) for name in rewards.__all__ if name not in _COMBINATORS}


def _build(
    entry: _Entry, base: Path | None, graders: _Graders, environment: type | None, settings: Mapping[str, Any]
) -> RewardSpec:
    use, given, name = entry.use, dict(entry.model_extra or {}), entry.use.rpartition(":")[2]
    target = _target(entry, given)
    if use == "conversation":
        refuse_unknown(given, _Entry.model_fields)
        name = (spec := spec_of(rewards.conversation(entry.score or PLAIN_SCORE))).name
    elif entry.score:
        spec, name = _grader(use, given, base, graders).score(entry.score), entry.score
    elif ":" in use:
        spec = spec_of(_own_reward(import_callable(use, base), given))
    elif use == "environment":
        refuse_unknown(given, _Entry.model_fields)
        spec, name = spec_of(own_reward(environment)), getattr(environment, "__name__", name)
    elif use in _BUILT_IN:
        name = (spec := _built_in(entry, given, base, settings)).name
    else:
        nearest = suggest(use, [*_BUILT_IN, "environment"])
        raise ValueError(f"Unknown reward {use!r}. {nearest} Your own is 'file.py:function'.")
    if spec.needs_environments and environment is None:
        raise ValueError("The function takes `environments`, and the recipe has no `environment`.")
    own = {key: getattr(entry, key) for key in ("weight", "scale", "schedule", "noise")}
    spec = replace(spec, name=entry.name or name, use=use, options=given, target=target, **own)
    return replace(spec, per_turn=True) if entry.per == "turn" else spec


def _target(entry: _Entry, options: dict[str, Any]) -> dict[str, object] | None:
    """Beside a bound, `tolerance` is taken from the `options`."""
    if not (target := {key: getattr(entry, key) for key in SIDES.values() if key in entry.model_fields_set}):
        return None
    if all(bound is None for bound in target.values()):
        raise ValueError(f"{min(target)} is empty. Give a number, or remove it.")
    target |= {"tolerance": options.pop("tolerance")} if "tolerance" in options else {}
    Need.by_task(target)
    if "weight" in entry.model_fields_set:
        raise ValueError("A target sets its reward's weight. Remove `weight`, or the target.")
    return target


def _built_in(entry: _Entry, given: dict[str, Any], base: Path | None, settings: Mapping[str, Any]) -> RewardSpec:
    use, factory = entry.use, _BUILT_IN[entry.use]
    if entry.per == "turn":
        raise ValueError(f"{use} scores a whole completion. `per: turn` is for a function that scores each turn.")
    if use == "stored" and entry.name:
        given.setdefault("column", entry.name)
    _check_options(factory, given)
    # In Python these options take an object; a recipe names it.
    if isinstance(given.get("judge"), str) and not _URL.search(given["judge"]):
        given["judge"] = import_callable(given["judge"], base)
    if isinstance(given.get("schema"), str) and base and not Path(given["schema"]).expanduser().exists():
        given["schema"] = base / given["schema"]
    if use == "reward_model":
        given = _with_hub_settings(given, base, settings)
    own_name = {"name": entry.name} if entry.name and "name" in keywords(factory) else {}
    return spec_of(factory(**given, **own_name))  # Its metrics are logged under that name.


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
        known = [Grader(replace(spec_of(_own_reward(source[0], dict(given))), name=use.rpartition(":")[2]))]
        graders.append((source, known[0]))
    return known[0]


def _own_reward(func: Callable[..., Any], given: dict[str, Any]) -> RewardFunc:
    """A user's reward with its options bound, or the reward that a user's factory or class makes from them."""
    given |= {key: float(text) for key, text in given.items() if isinstance(text, str) and _EXPONENT.fullmatch(text)}
    _check_options(func, given, is_reward := _is_reward(func))
    reward = (partial(func, **given) if given else func) if is_reward else func(**given)
    if not callable(reward):
        raise ValueError("The function must take `completions` and `**kwargs`, or return a function that does.")
    if not _takes_any(reward):
        raise ValueError("The function must accept `**kwargs`: TRL passes every dataset column, and more, by name.")
    return reward


def _is_reward(func: Callable[..., Any]) -> bool:
    return not inspect.isclass(func) and bool(TRL_ARGUMENTS & keywords(func).keys() or _takes_any(func))


def _check_options(func: Callable[..., Any], given: Mapping[str, Any], is_reward: bool = False) -> None:
    # A reward's own **kwargs would swallow a misspelt key, so only its named parameters count.
    refuse_unknown(given, [*(name for name in keywords(func) if name not in TRL_ARGUMENTS), *_Entry.model_fields])
    if not is_reward and (missing := [name for name in required(func) if name not in given]):
        taken = " The entry keeps that key for itself, so rename the parameter." * (missing[0] in _Entry.model_fields)
        raise ValueError(f"The option {missing[0]!r} is required.{taken}")


def _takes_any(func: Callable[..., Any]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in inspect.signature(func).parameters.values())


def _apply_gates(built: dict[str, RewardSpec], gates: Mapping[str, tuple[str, float]]) -> None:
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
        built[name] = built[name].behind(built[gate], threshold)
