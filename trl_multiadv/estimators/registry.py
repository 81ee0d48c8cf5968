"""The table of estimators, and the checks on a choice of estimator and options."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from ..names import import_callable, suggest
from ..validation import Number, Options
from .advantage_sum import advantage_sum
from .dara import dara
from .decoupled_shrinkage import decoupled_shrinkage
from .dr_grpo import dr_grpo
from .dvao import dvao
from .gae import gae
from .gd2po import gd2po
from .gdpo import gdpo
from .maxrl import maxrl
from .reinforce_plus_plus import reinforce_plus_plus
from .reinforce_plus_plus_baseline import reinforce_plus_plus_baseline
from .reward_sum import reward_sum
from .rloo import rloo
from .shrinkage import shrinkage

DEFAULT_ESTIMATOR = "gdpo"
_ALL_SCALES = ("group", "batch", "none")


class Method(NamedTuple):
    """What an estimator is. Other code asks these fields, and never an estimator's name."""

    function: Callable[..., Any]
    scales: tuple[str, ...] = ()  # The first is the default. With any, it takes `eps`, `std` and `scale`.
    options: tuple[str, ...] = ()  # Which other fields of `_Options` it takes, besides `clip`.
    standardises: bool = False  # It divides each reward by its own spread, and so ignores a reward's units.
    batch_wide: bool = False  # Whatever its options, it looks beyond a completion's group.
    whitens: bool = False  # Its last step divides by the spread of the batch's advantages.
    rescales: str | None = None  # It is this other estimator, times one factor for the batch.
    groupless: bool = False  # Its baseline is not the group's, so it works with a group of one.
    needs_critic: bool = False  # Its function takes token advantages, which only a trainer's critic can give.
    divides_by_mean: bool = False  # A reward's zero matters to it, and no total may be negative.
    weights_by_spread: bool = False  # It assumes that all rewards are on one scale.
    fewest_prompts: int = 1  # With fewer in a batch, its baseline is noisier than a group's own.


ESTIMATORS = {
    "reward_sum": Method(reward_sum, _ALL_SCALES),
    "advantage_sum": Method(advantage_sum, _ALL_SCALES, standardises=True),
    "gdpo": Method(gdpo, _ALL_SCALES, standardises=True, batch_wide=True, whitens=True, rescales="advantage_sum"),
    "dvao": Method(dvao, _ALL_SCALES, weights_by_spread=True),
    "shrinkage": Method(shrinkage, batch_wide=True, fewest_prompts=8),
    "decoupled_shrinkage": Method(decoupled_shrinkage, ("batch", "none"), standardises=True, batch_wide=True),
    "rloo": Method(rloo),
    "dr_grpo": Method(dr_grpo),
    "reinforce_plus_plus": Method(
        reinforce_plus_plus, options=("eps", "std"), batch_wide=True, whitens=True, groupless=True
    ),
    "reinforce_plus_plus_baseline": Method(
        reinforce_plus_plus_baseline, options=("eps", "std"), batch_wide=True, whitens=True, rescales="dr_grpo"
    ),
    "maxrl": Method(maxrl, options=("eps",), divides_by_mean=True),
    "dara": Method(dara, _ALL_SCALES, ("symmetric",), standardises=True, batch_wide=True, whitens=True),
    "gd2po": Method(gd2po, _ALL_SCALES, standardises=True, batch_wide=True, whitens=True),
}
# Those above need only rewards, and are what `replay` runs.
ALL_ESTIMATORS = ESTIMATORS | {
    "gae": Method(
        gae, ("batch", "none"), ("gamma", "lam"), standardises=True, batch_wide=True, groupless=True, needs_critic=True
    ),
}
_ALIASES = {"ppo": "gae"}


@dataclass(frozen=True)
class Estimator:
    """An estimator with checked options. `keywords` go to its function; the later fields are applied around it."""

    name: str
    method: Method
    keywords: dict[str, Any]
    built_in: bool
    ddof: int = 1
    clip: float | None = None
    gamma: float = 1.0
    lam: float = 1.0

    def check_reward_count(self, count: int) -> None:
        scale = self.keywords.get("scale")
        if self.built_in and isinstance(scale, tuple) and len(scale) != count:
            raise ValueError(f"`scale` has {len(scale)} values for {count} rewards. Give one, or one per reward.")

    def scale(self, reward: int) -> str:
        """Whose standard deviation divides this reward, under a built-in estimator."""
        scale = self.keywords.get("scale", "none")
        return scale if isinstance(scale, str) else scale[reward]


EstimatorChoice = str | Callable[..., Any] | Estimator


class _Options(Options):
    eps: Annotated[Number, Field(ge=0)] = 1e-6
    std: Literal["sample", "population"] = "sample"
    scale: object = None
    clip: Annotated[Number, Field(gt=0)] | None = None
    symmetric: bool = False
    gamma: Annotated[Number, Field(ge=0, le=1)] = 1.0
    lam: Annotated[Number, Field(ge=0, le=1)] = 1.0


def resolve_estimator(choice: object, options: object = None, has_critic: bool = False) -> Estimator:
    """Look up a name, a callable or `module:function`, and check that it takes `options`."""
    if isinstance(choice, Estimator):
        return choice
    if options is not None and not isinstance(options, Mapping):
        raise ValueError(f"The estimator's options must be a mapping such as {{'eps': 1e-4}}, not {options!r}.")
    options = dict(options or {})
    if callable(choice):
        return _custom(getattr(choice, "__name__", type(choice).__name__), choice, options)
    if not isinstance(choice, str):
        raise ValueError(f"An estimator is a name, a callable or 'package.module:function', not {choice!r}.")
    if ":" in choice:
        return _custom(choice, import_callable(choice), options)

    name = choice.strip().lower().replace("-", "_").replace(" ", "_").replace(".", "").replace("++", "_plus_plus")
    name = _ALIASES.get(name, name)
    if name not in ALL_ESTIMATORS:
        hint = "GRPO's own estimator is 'reward_sum'." if name == "grpo" else suggest(name, ALL_ESTIMATORS)
        raise ValueError(f"Unknown estimator {choice!r}. {hint}")
    if ALL_ESTIMATORS[name].needs_critic and not has_critic:
        raise ValueError(
            f"{choice!r} cannot run on rewards alone: it needs a critic, which learns from the model's hidden states "
            "during training. Give it to MultiAdvTrainer or a recipe, and use another estimator here."
        )
    return _built_in(name, ALL_ESTIMATORS[name], options)


def _built_in(name: str, method: Method, given: dict[str, Any]) -> Estimator:
    taken = [*(("eps", "std", "scale") if method.scales else ()), *method.options, "clip"]
    if unused := [option for option in given if option in _Options.model_fields and option not in taken]:
        raise ValueError(f"Option {unused[0]!r} does not apply to {name!r}, which takes: {', '.join(taken)}.")
    options = _Options.parse(given)
    around = options.model_dump(include={"clip", "gamma", "lam"})
    keywords = {option: getattr(options, option) for option in taken if option not in ("std", *around)}
    if method.scales:
        keywords["scale"] = _scale(name, method, options.scale)
    return Estimator(name, method, keywords, built_in=True, ddof=int(options.std == "sample"), **around)


def _scale(name: str, method: Method, scale: object) -> str | tuple[str, ...]:
    def checked(value: object) -> str:
        if value is not None and value not in method.scales:
            raise ValueError(f"scale={value!r} does not apply to {name!r}. {suggest(value, method.scales)}")
        return str(value or method.scales[0])

    if not isinstance(scale, list | tuple):
        return checked(scale)
    if not method.standardises:
        able = ", ".join(key for key, each in ESTIMATORS.items() if each.standardises)
        raise ValueError(f"{name!r} has one divisor, so it takes one `scale`. These take one per reward: {able}.")
    return tuple(map(checked, scale))


def _custom(name: str, function: Callable[..., Any], options: dict[str, Any]) -> Estimator:
    clip = _Options.parse({"clip": options.pop("clip", None)}).clip
    try:
        inspect.signature(function).bind("rewards", "weights", **options)
    except TypeError as error:
        call = ", ".join(["rewards", "weights", *(f"{option}=…" for option in options)])
        raise ValueError(f"Estimator {name!r} cannot be called with ({call}): {error}.") from error
    return Estimator(name, Method(function, batch_wide=True), options, built_in=False, clip=clip)
