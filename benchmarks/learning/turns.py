"""Does credit per turn learn the lock faster than the turns' sum? The same command continues a stopped run.

python -m benchmarks.learning.turns [--folder runs/turns] [--estimator gdpo]

The arms differ in one entry of docs/examples/lock/lock.yaml. The test is on the share of right keys averaged over all
training steps, which is the area under the learning curve. Each arm's learning rate is chosen by it on other seeds.
"""

import argparse
from pathlib import Path

import numpy as np

from docs.examples.lock.prepare import prepare
from trl_multiadv.analysis.comparison import run_folder
from trl_multiadv.analysis.curves import read_curves
from trl_multiadv.cli.output import print_table
from trl_multiadv.intervals import estimate
from trl_multiadv.recipe import compare_recipe

RECIPE = Path(__file__).parents[2] / "docs/examples/lock/lock.yaml"
OPENED = {"name": "opened", "use": "environment", "weight": 0.5}
ARMS = {
    "summed": [{"name": "right", "use": "lock.py:right_keys"}, OPENED],
    "per_turn": [{"name": "right", "use": "lock.py:right_key", "per": "turn"}, OPENED],
}
LEARNING_RATES = [1e-3, 3e-3, 9e-3]
FIRST_SEARCH_SEED = 1000
AREA = "right, mean over training"

Figures = dict[str, dict[str, np.ndarray]]  # By arm and figure, with a value for each seed.


def compare(arguments: argparse.Namespace, place: str, seeds: range, rates: dict[str, float], **more: int) -> Figures:
    start, folder = arguments.folder / "start", arguments.folder / arguments.estimator / place
    shared = {
        "model_name_or_path": start / "model",
        "dataset_name": start / "train.jsonl",
        "eval_dataset_name": start / "test.jsonl",
        "output_dir": folder,
        "save_final_model": False,
        **({"max_steps": arguments.steps} if arguments.steps else {}),
    }
    own = {arm: {"estimator": arguments.estimator, "rewards": ARMS[arm], "learning_rate": rates[arm]} for arm in ARMS}
    summary = compare_recipe(RECIPE, list(ARMS), list(seeds), shared | more, per_estimator=own, quiet=True)
    return {
        arm: {
            AREA: np.array([read_curves(run_folder(folder, arm, seed))["rewards"]["right"].mean() for seed in seeds]),
            **{f"{name}, held out": np.array(each["by_seed"]) for name, each in result["rewards"].items()},
        }
        for arm, result in summary["estimators"].items()
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/turns"))
    parser.add_argument("--estimator", default="gdpo")
    parser.add_argument("--seeds", type=int, default=12, help="how many seeds to report")
    parser.add_argument("--search-seeds", type=int, default=2, help="how many seeds try each learning rate")
    parser.add_argument("--learning-rates", nargs="+", type=float, default=LEARNING_RATES)
    parser.add_argument("--steps", type=int, help="in place of the recipe's max_steps")
    arguments = parser.parse_args(argv)
    if not 2 <= arguments.seeds <= FIRST_SEARCH_SEED:
        parser.error(f"--seeds must be from 2, to give an interval, to {FIRST_SEARCH_SEED}")
    if not (arguments.folder / "start/model/tokenizer.json").is_file():
        prepare(arguments.folder / "start")

    rates, seeds = arguments.learning_rates, range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + arguments.search_seeds)
    trials = [compare(arguments, f"search-{rate:g}", seeds, dict.fromkeys(ARMS, rate), eval_size=2) for rate in rates]
    areas = {arm: [trial[arm][AREA].mean() for trial in trials] for arm in ARMS}
    chosen = {arm: rates[np.argmax(areas[arm])] for arm in ARMS}
    headers = ["arm", *(f"{rate:g}" for rate in rates), "chosen"]
    print_table(f"Search: {AREA}", headers, [[arm, *areas[arm], f"{chosen[arm]:g}"] for arm in ARMS])

    summed, per_turn = compare(arguments, "final", range(arguments.seeds), chosen).values()
    rows = []
    for figure in summed:
        difference = per_turn[figure] - summed[figure]
        mean, low, high = estimate(difference).values()
        verdict = "win" if low > 0 else "loss" if high < 0 else "tie"
        means = summed[figure].mean(), per_turn[figure].mean()
        rows.append([figure, *means, f"{mean:+.3f} [{low:+.3f}, {high:+.3f}]", int((difference > 0).sum()), verdict])
    headers = ["", *ARMS, "difference [95%]", "seeds ahead", "verdict"]
    print_table(f"{arguments.estimator}, paired over {arguments.seeds} seeds", headers, rows)


if __name__ == "__main__":
    main()
