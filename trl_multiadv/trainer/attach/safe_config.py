"""The Trainer pickles its config into every checkpoint and hands it to trackers. Credentials must stay behind."""

import copyreg
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

from trl import GRPOConfig

from ...credentials import Place, without_credentials


def _public(settings: dict[str, Any]) -> dict[str, Any]:
    return dict.fromkeys(settings) | without_credentials(settings)


class SafeConfig(GRPOConfig):
    """Leaves credentials out of its pickle, its dict and its text. A copy keeps them."""

    def __getstate__(self) -> dict[str, Any]:
        return _public(vars(self))

    def to_dict(self) -> dict[str, Any]:
        return _public(super().to_dict())

    def __repr__(self) -> str:
        lines = [f"{key}={value},\n" for key, value in sorted(self.to_dict().items())]
        return f"{type(self).__name__}(\n{''.join(lines)})"

    __str__ = __repr__

    def __copy__(self) -> Self:
        return _with_state(type(self), dict(vars(self)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return _with_state(type(self), deepcopy(vars(self), memo))


if TYPE_CHECKING:

    class BaseConfig(SafeConfig):
        """GRPOConfig with the types that its fields have once it is built."""

        output_dir: str
        disable_tqdm: bool
        report_to: list[str]
        model_init_kwargs: dict[str, Any]
        num_generations: int
        generation_batch_size: int
        steps_per_generation: int

else:
    BaseConfig = SafeConfig


def made_safe(args: GRPOConfig | None) -> GRPOConfig | None:
    """`args`, or if it holds a credential, a `SafeConfig` that shares its state and unpickles as its class."""
    found: list[Place] = []
    if args is not None and not isinstance(args, SafeConfig):
        without_credentials(vars(args), found)
    if args is None or not found:
        return args
    own = type(args)

    def reduce(self: SafeConfig, protocol: int) -> tuple[object, ...]:
        return copyreg._reconstructor, (own, object, None), self.__getstate__()  # type: ignore[attr-defined]

    return _with_state(type(own.__name__, (SafeConfig, own), {"__reduce_ex__": reduce}), vars(args))


def _with_state(kind: type, state: dict[str, Any]) -> Any:
    config: object = object.__new__(kind)
    config.__dict__ = state
    return config
