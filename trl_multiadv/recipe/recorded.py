"""What a recipe with `recorded_rollouts` needs besides."""

from ..trainer.sources.recorded.checks import check_recorded
from .files import beside
from .loading import Recipe, Splits


def check_dump(recipe: Recipe, splits: Splits) -> None:
    """Find and check the dump, if there is one, before anything in the run's folder is moved."""
    if path := recipe.args.recorded_rollouts:
        recipe.args.recorded_rollouts = beside(recipe.base, path)
        functions = [reward.func for reward in recipe.rewards]
        check_recorded(functions, recipe.args, splits[0], recipe.agent.trainer_arguments())
