"""Recipes under `use_vllm`, with a stand-in for the engine."""

import json
import os
from types import SimpleNamespace

import pytest
import torch.distributed as distributed

from tests import vllm_stand_in
from tests.recipe.support import write_recipe
from trl_multiadv.cli import main
from trl_multiadv.recipe import compare_recipe, run_recipe
from trl_multiadv.recipe.build.loading import build_recipe, read_settings
from trl_multiadv.recipe.run.stored_settings import changes

colocated = vllm_stand_in.colocated
with_groups = pytest.mark.parametrize("colocated", [vllm_stand_in.WithGroups], indirect=True)


@pytest.fixture
def config(tiny_model, tmp_path):
    return write_recipe(tmp_path, tiny_model, use_vllm=True, max_steps=1, eval_size=2, save_final_model=False)


def test_the_best_model_is_scored_and_not_the_last(colocated, config, tmp_path):
    every_step = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    first_is_best = {"load_best_model_at_end": True, "metric_for_best_model": "completions/mean_length"}
    run_recipe(config, every_step | first_is_best | {"max_steps": 2}, quiet=True)
    assert json.loads((tmp_path / "run" / "trainer_state.json").read_text())["best_global_step"] == 1
    assert colocated[0].stale == 0


@pytest.mark.long
@with_groups
@pytest.mark.parametrize("launched", [False, True])
def test_each_run_of_a_comparison_leaves_the_process_as_it_found_it(colocated, config, launched):
    if launched:
        vllm_stand_in.start_group()
    compare_recipe(config, ["gdpo"], [0, 1], quiet=True)
    assert [engine.running for engine in colocated] == [False, False]
    assert distributed.is_initialized() == launched
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & os.environ.keys()


@pytest.mark.long
@with_groups
@pytest.mark.parametrize("command", ["train", "eval", "check"])
def test_a_command_ends_the_engine_before_its_process_group(colocated, config, command):
    assert main([command, "--config", str(config)]) != 2  # `check` gives 1 for its findings.
    assert [engine.running for engine in colocated] == [False]


def test_a_failed_run_ends_its_engine(colocated, config):
    with pytest.raises(ValueError, match="the machine went away"):
        run_recipe(config, {"env": {"FAIL_AT_STEP": 0}}, quiet=True)
    assert [engine.running for engine in colocated] == [False]


def test_a_run_frees_its_connection_to_a_server(colocated, config):
    recipe = build_recipe(*read_settings(config, {"vllm_mode": "server", "vllm_importance_sampling_correction": False}))
    with recipe.open_trainer(recipe.load_data()):
        del colocated[0].llm
        colocated[0].vllm_client = SimpleNamespace(close_communicator=colocated[0].shutdown)
    assert not colocated[0].running


@pytest.mark.parametrize("name", ["vllm", "math_length", "math_length_conditioned"])
def test_recipes_for_vllm_leave_room_for_the_prompt(name):
    args = build_recipe(*read_settings(name, {"use_vllm": True})).args
    assert 512 <= args.vllm_max_model_length - args.max_completion_length <= 4096
    assert args.vllm_importance_sampling_mode == "token_truncate"


def test_a_recipe_corrects_each_token_unless_it_says_otherwise(config):
    for given in ({}, {"vllm_importance_sampling_mode": "sequence_mask"}):
        mode = build_recipe(*read_settings(config, given)).args.vllm_importance_sampling_mode
        assert mode == ("sequence_mask" if given else "token_truncate")


def test_a_model_length_that_would_cut_completions_short_is_refused(config):
    short, ample = (build_recipe(*read_settings(config, {"vllm_max_model_length": size})) for size in (16, 64))
    ample.check_model(*ample.load_data())
    with pytest.raises(ValueError, match=r"vllm_max_model_length is 16, which leaves \d for max_completion_length=6"):
        short.check_model(*short.load_data())


def test_vllms_keys_change_only_a_run_that_uses_it():
    assert not changes({}, {"vllm_max_model_length": 64})
    assert changes({"use_vllm": True}, {"use_vllm": True, "vllm_max_model_length": 64})
