import json
import re
import subprocess
import sys

import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.cli import COMMANDS, main
from trl_multiadv.cli.output import print_json, print_table


def test_help_imports_nothing_heavy():
    code = f"""
import contextlib, sys
from trl_multiadv.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print(sorted(set(sys.modules) & {{"torch", "trl", "transformers", "numpy", "pandas", "matplotlib", "scipy"}}))
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.count("usage: trl-multiadv") == len(COMMANDS) and printed.endswith("\n[]\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "--config", "quickstart", "--max_step", "3"], "Did you mean '--max_steps'?"),
        (["train", "--config", "a\x1b[2J"], "no file a\\x1b[2J"),
        (["eval"], "Give --config"),
        (["eval", "--config", "quickstart", "--pass-threshold", "corect=1"], "Did you mean 'correct'?"),
        (["compare", "--config", "quickstart", "--estimators", "gdpo", "--seed", "1"], "Use --seeds"),
        (["plot", "."], "no step was recorded"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1 and message in printed.err


def test_every_key_is_listed(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--list-keys"])
    assert {"--rewards", "--dataset_name", "--lora_r", "--estimator"} <= set(capsys.readouterr().out.split())


def test_train_eval_and_plot_one_run(tmp_path, tiny_model, capsys):
    rewards = [
        {"name": "[red]a\x1b", "use": "own.py:vowels"},
        {"name": "short", "use": "length_budget", "max_tokens": 3},
    ]
    run = str(tmp_path / "run")
    assert (
        main(["train", "--config", str(write_recipe(tmp_path, tiny_model, rewards=rewards)), "--max_steps", "3"]) == 0
    )
    printed, results = capsys.readouterr(), json.loads((tmp_path / "run/results.json").read_text())
    assert "step 3/3  [red]a\\x1b " in printed.err and "'loss'" not in printed.err + printed.out
    before, after = (f"{results[when]['[red]a' + chr(27)]['mean']:.3f}" for when in ("before", "after"))
    assert re.search(rf"\[red\]a\\x1b +{before} +{after} .* 6 *\n", printed.out)

    assert main(["eval", "--model", run]) == 0
    over = 1 - results["after"]["short"]["mean"]
    assert re.search(rf"share over 3 \(short\) +{over:.3f} ", capsys.readouterr().out)
    assert main(["eval", "--model", run, "--num_generations_eval", "6", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["sampled"]["rewards"]["short"]["pass_at"]) == ["1", "2", "4", "6"]

    assert main(["plot", run, "--kind", "shares"]) == 0
    assert (tmp_path / "run/shares.png").read_bytes().startswith(b"\x89PNG")


def test_compare_says_that_equal_runs_are_within_noise(tmp_path, tiny_model, capsys):
    config = write_recipe(tmp_path, tiny_model, max_steps=1, eval_greedy=False, save_final_model=False, use_cpu=True)
    flags = ["--estimators", "gdpo", "twin", "--set", "twin.estimator=gdpo", "--seeds", "0,1"]
    assert main(["compare", "--config", str(config), *flags]) == 0
    assert len(re.findall(r"twin .* \+0.000 \[\+0.000, \+0.000\] +within noise", capsys.readouterr().out)) == 2


def test_text_stays_text_and_json_stays_strict(capsys):
    print_table("[/]", ["\u202e"], [[":smile: [bold]\x1b]0;x\x07"]])
    printed = capsys.readouterr().out
    assert "[/]" in printed and "\\u202e" in printed and ":smile: [bold]\\x1b]0;x\\x07" in printed
    print_json({"a": [float("nan")]})
    assert json.loads(capsys.readouterr().out) == {"a": [None]}
