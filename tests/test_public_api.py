"""The public interface. Programs depend on every name here, so add to these lists and never rename or remove."""

import argparse
import ast
import inspect
import re
import sys
import tomllib
from dataclasses import MISSING, fields
from importlib import import_module
from pathlib import Path

import pytest
from trl import GRPOConfig

import trl_multiadv
from trl_multiadv import MultiAdvConfig, cli, explain_advantages, recipe, rewards
from trl_multiadv.data.loading import DataArguments
from trl_multiadv.estimators.registry import ALL_ESTIMATORS, ESTIMATORS
from trl_multiadv.recipe.keys import RecipeArguments

SIGNATURES = {
    "MultiAdvTrainer": "(model, reward_funcs=None, args=None, train_dataset=None, *more, estimator=None, "
    "conversation=None, **kwargs)",
    "async_loop": "(estimator='gdpo', estimator_kwargs=None, reward_weights=None, reward_targets=None, *, window=64, "
    "log_rewards=True, log_reward_text=False)",
    "compute_advantages": "(rewards, estimator='gdpo', weights=None, **options)",
    "explain_advantages": "(rewards, estimator='gdpo', weights=None, **options)",
    "checklist": "(judge, *, requirements=None, checklist_column=None, partial_factor=0.5, model=None, "
    "api_key_env=None, timeout=60.0, retries=2, concurrency=16, max_tokens=2048, cache=None, "
    "name='checklist')",
    "judge": "(judge, *, mode='score', criteria=None, range=None, rubric=None, rubric_column=None, prompt=None, "
    "model=None, api_key_env=None, timeout=60.0, retries=2, concurrency=16, max_tokens=2048, cache=None, "
    "name='judge')",
    "citations": "(sources_column='sources')",
    "conversation": "(score='reward')",
    "code_bug_free": "(tests_column='tests', *, timeout=3.0, memory_mb=1024, isolation='auto')",
    "code_tests": "(tests_column='tests', *, timeout=3.0, memory_mb=1024, isolation='auto')",
    "json_field": "(field, answer_column='answer')",
    "json_schema": "(schema=None, *, schema_column=None)",
    "length_budget": "(max_tokens, *, soft=False, free_tokens=None, penalty=False)",
    "math_accuracy": "(answer_column='answer', *, timeout=2.0)",
    "only_if": "(reward, gate, threshold=1.0)",
    "per_turn": "(reward)",
    "puzzle_accuracy": "(puzzle_column='puzzle', *, partial_credit=True, timeout=2.0)",
    "regex_format": "(pattern)",
    "reward_model": "(model, *, label=None, with_prompt=True, max_length=None, batch_size=16, device=None, "
    "model_init_kwargs=None, name=None)",
    "split_scores": "(grade, names)",
    "stored": "(column)",
    "text_match": "(answer_column='answer', *, metric='exact')",
    "token_count": "()",
    "tool_call_accuracy": "(reference_column='reference', *, penalize_extra_calls=True)",
    "tool_call_format": "(reference_column='reference')",
    "compare_recipe": "(config, estimators, seeds, overrides=None, *, per_estimator=None, quiet=False)",
    "evaluate_recipe": "(config=None, overrides=None, *, model=None, pass_thresholds=None, task=None)",
    "frontier_recipe": "(config, vary, bounds, overrides=None, *, quiet=False)",
    "run_recipe": "(config, overrides=None, *, quiet=False)",
}
FLAGS = {
    "check": "--config --json --list-keys --reference-column",
    "train": "--config --json --list-keys",
    "frontier": "--config --json --list-keys --vary",
    "merge": "run output --dtype --trust-remote-code",
    "eval": "--config --json --list-keys --model --pass-threshold --task",
    "compare": "--config --json --list-keys --estimators --seeds --set --quiet",
    "report": "run --output",
    "replay": "source --weights --rewards --estimators --json",
    "plot": "folders --kind --output --rewards --smooth --json",
}
KEYS = {
    "estimator": "gdpo",
    "estimator_kwargs": None,
    "use_fast_path": True,
    "use_cuda_graphs": False,
    "micro_batch_tokens": None,
    "log_rewards": True,
    "log_reward_text": False,
    "dynamic_sampling": False,
    "dynamic_sampling_reward": None,
    "dynamic_sampling_rounds": 10,
    "reward_schedules": None,
    "reward_noise": None,
    "task_column": None,
    "task_shares": None,
    "pacs_beta": 1.0,
    "reward_targets": None,
    "ensure_targets": True,
    "ensure_targets_steps": None,
    "validation_size": None,
    "kl_at_most": None,
    "recorded_rollouts": None,
    "critic_learning_rate": 1e-3,
    "critic_warmup_steps": 0,
    "rewards": None,
    "tools": None,
    "environment": None,
    "conversation": None,
    "max_turns": None,
    "max_step_seconds": None,
    "warm_start": None,
    "mixture": None,
    "eval_greedy": True,
    "save_final_model": True,
    "check_rewards": True,
    "env": None,
    "dataset_name": None,
    "dataset_config": None,
    "dataset_train_split": "train",
    "dataset_test_split": None,
    "eval_dataset_name": None,
    "eval_size": None,
    "max_train_samples": None,
    "task_kwargs": None,
    "column_mapping": None,
    "prompt_column": "prompt",
    "prompt_template": None,
    "system_prompt": None,
    "system_column": None,
    "prompt_format": "chat",
    "continue_final_message": False,
}


def signature(function):
    plain = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in plain.parameters.values()]
    return str(plain.replace(parameters=bare, return_annotation=plain.empty))


def signatures():
    modules = (trl_multiadv, rewards, recipe)
    found = {name: getattr(module, name) for module in modules for name in module.__all__}
    return {name: signature(each) for name, each in found.items() if name not in ("rewards", "MultiAdvConfig")}


def flags(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"trl_multiadv.cli.{command}").add_arguments(parser)
    return " ".join(name for action in parser._actions for name in action.option_strings or [action.dest])


def keys():
    inherited = {item.name for item in fields(GRPOConfig)}
    ours = [item for section in (MultiAdvConfig, RecipeArguments, DataArguments) for item in fields(section)]
    return {item.name: item for item in ours if item.name not in inherited}


def test_exports_and_their_signatures():
    assert trl_multiadv.__all__ == [
        "MultiAdvConfig",
        "MultiAdvTrainer",
        "async_loop",
        "compute_advantages",
        "explain_advantages",
        "rewards",
    ]
    assert signatures() == SIGNATURES


def test_estimators_and_what_they_explain():
    assert " ".join(ESTIMATORS) == (
        "reward_sum advantage_sum gdpo dvao shrinkage decoupled_shrinkage rloo dr_grpo "
        "reinforce_plus_plus reinforce_plus_plus_baseline maxrl dara gd2po"
    )
    assert list(ALL_ESTIMATORS) == [*ESTIMATORS, "gae"]
    explained = [item.name for item in fields(explain_advantages([[[0], [1]]]))]
    assert explained == ["rewards", "advantages", "contributions", "effective_weights", "shrinkage"]


def test_commands_and_flags():
    assert {command: flags(command) for command in cli.COMMANDS} == FLAGS


def test_config_fields_and_recipe_keys_with_their_defaults():
    assert {name: None if item.default is MISSING else item.default for name, item in keys().items()} == KEYS
    assert all(item.metadata["help"] for item in keys().values())


@pytest.mark.parametrize(
    "name",
    [
        "code",
        "countdown",
        "dapo",
        "gsm8k",
        "gspo",
        "knights_knaves",
        "math_length",
        "math_length_conditioned",
        "maze",
        "ppo",
        "qlora",
        "quickstart",
        "recorded",
        "reward_model",
        "targets",
        "tool_calling",
        "vllm",
    ],
)
def test_bundled_recipes(name):
    assert (Path(__file__).parents[1] / "recipes" / f"{name}.yaml").is_file()


def sources(*folders):
    return {path: path.read_text() for folder in folders for path in (Path(__file__).parents[1] / folder).rglob("*.py")}


def test_every_imported_library_is_declared():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["dependencies"],
        *(each for extra in project["optional-dependencies"].values() for each in extra),
    ]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_").replace("pyyaml", "yaml") for each in wanted}
    nodes = [node for text in sources("trl_multiadv").values() for node in ast.walk(ast.parse(text))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names - declared == set()
