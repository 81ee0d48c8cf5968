"""Train SmolLM2-135M-Instruct with LoRA under several estimators. The same command continues a stopped run.

python -m benchmarks.learning.smollm [--folder runs/smollm] [--seeds 3] [--estimators gdpo decoupled_shrinkage]
"""

import argparse
from pathlib import Path

from trl_multiadv.analysis.comparison import run_folder
from trl_multiadv.cli.output import print_table
from trl_multiadv.recipe import compare_recipe
from trl_multiadv.runs.files import RESULTS_FILE, read_record

from . import report

RECIPE = Path(__file__).with_suffix(".yaml")
MAXIMA = {"correct": 1.0, "format": 1.0}
THRESHOLD = 0.4


def greedy_accuracy(run: Path, when: str) -> float:
    results = read_record(run / RESULTS_FILE, "greedy")
    assert results is not None
    return results["greedy"][when]["correct"]["mean"]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    report.add_arguments(
        parser, folder="runs/smollm", estimators=["reward_sum", "gdpo", "decoupled_shrinkage"], seeds=3
    )
    parser.add_argument("--model", help="in place of the recipe's model_name_or_path")
    arguments = report.parse_arguments(parser, argv)

    given = {"output_dir": str(arguments.folder), "max_steps": arguments.steps, "model_name_or_path": arguments.model}
    overrides = {key: value for key, value in given.items() if value is not None}
    seeds = list(range(arguments.seeds))
    summary = compare_recipe(RECIPE, arguments.estimators, seeds, overrides)

    report.print_report({"arithmetic": report.read_outcomes(summary, MAXIMA, THRESHOLD)}, arguments.against)
    runs = {name: [run_folder(arguments.folder, name, seed) for seed in seeds] for name in arguments.estimators}
    print_table(
        "Held-out accuracy of greedy decoding",
        ["estimator", "before", *(f"seed {seed}" for seed in seeds)],
        [
            [name, greedy_accuracy(own[0], "before"), *(greedy_accuracy(run, "after") for run in own)]
            for name, own in runs.items()
        ],
    )


if __name__ == "__main__":
    main()
