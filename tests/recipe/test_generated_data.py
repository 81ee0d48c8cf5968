"""A generator can fail on one row in thousands, so each bundled recipe's data is built at its full size."""

from pathlib import Path

import pytest
import yaml

from trl_multiadv.data.tasks import generate

RECIPES = {
    path.stem: yaml.safe_load(path.read_text()) for path in (Path(__file__).parents[2] / "recipes").glob("*.yaml")
}
PUZZLES = {"task:countdown", "task:knights_knaves", "task:maze"}
SLOW = {"countdown", "knights_knaves"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name in sorted(RECIPES)
        if RECIPES[name]["dataset_name"].startswith("task:")
    ],
)
def test_recipe_builds_its_data_at_full_size(name):
    recipe = RECIPES[name]
    if recipe["dataset_name"] in PUZZLES:
        pytest.importorskip("reasoning_gym")
    options = recipe.get("task_kwargs", {})
    train, held_out = generate(recipe["dataset_name"], options, recipe["eval_size"])
    small = name in ("ppo", "quickstart", "recorded", "targets")  # These have only 20 × 20 sums.
    size = 400 - len(held_out) if small else options.get("size", 2000)
    assert (len(train), len(held_out)) == (size, recipe["eval_size"])
