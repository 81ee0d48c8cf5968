"""GRPO with several rewards. Names load on first use, so the estimators need only torch and `--help` needs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import rewards
    from .asynchronous.factory import async_loop
    from .estimators import compute_advantages, explain_advantages
    from .trainer.config import MultiAdvConfig
    from .trainer.trainer import MultiAdvTrainer

__version__ = "0.1.0"
__all__ = ["MultiAdvConfig", "MultiAdvTrainer", "async_loop", "compute_advantages", "explain_advantages", "rewards"]

_HOMES = {
    "MultiAdvConfig": ".trainer.config",
    "MultiAdvTrainer": ".trainer.trainer",
    "async_loop": ".asynchronous.factory",
    "compute_advantages": ".estimators",
    "explain_advantages": ".estimators",
}


def __getattr__(name: str) -> Any:
    if name == "rewards":
        return import_module(".rewards", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
