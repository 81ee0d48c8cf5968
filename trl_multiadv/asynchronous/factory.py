"""`async_loop`: check the options, and make a loop class that carries them into TRL's spawned process."""

import copyreg
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..estimators.registry import DEFAULT_ESTIMATOR
from .adapter import rollout_loop_class
from .loop import Hooks
from .options import LoopOptions


def async_loop(
    estimator: str | Callable[..., Any] = DEFAULT_ESTIMATOR,
    estimator_kwargs: Mapping[str, object] | None = None,
    reward_weights: Sequence[float] | None = None,
    reward_targets: Mapping[str, object] | None = None,
    *,
    window: int = 64,
    log_rewards: bool = True,
    log_reward_text: bool = False,
) -> type:
    """A class for the `loop_cls` of a subclass of `trl.AsyncGRPOTrainer`.

    The arguments are those of `MultiAdvConfig`. An estimator that looks at a whole batch sees the last `window` groups.
    """
    return _loop_class(LoopOptions.parse(locals()))


class _LoopClass(type):
    pass


def _loop_class(options: LoopOptions) -> type:
    return _LoopClass("MultiAdvRolloutLoop", (Hooks, rollout_loop_class()), {"multiadv_options": options})


def _pickled(loop: _LoopClass) -> Any:
    """A class is pickled by its name, which a user's subclass has. Ours is made again from its options."""
    options = vars(loop).get("multiadv_options")
    return loop.__qualname__ if options is None else (_loop_class, (options,))


copyreg.pickle(_LoopClass, _pickled)
