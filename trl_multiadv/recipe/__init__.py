"""Run YAML recipes: the functions behind the commands `train`, `frontier`, `eval` and `compare`.

They load on first use, so that finding and reading a recipe does not wait for TRL.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .compare import compare_recipe
    from .evaluate import evaluate_recipe
    from .frontier import frontier_recipe
    from .train import run_recipe

__all__ = ["compare_recipe", "evaluate_recipe", "frontier_recipe", "run_recipe"]

_HOMES = {
    "compare_recipe": ".compare",
    "evaluate_recipe": ".evaluate",
    "frontier_recipe": ".frontier",
    "run_recipe": ".train",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
