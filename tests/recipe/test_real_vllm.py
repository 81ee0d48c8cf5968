"""Recipes on the real engine, and bitsandbytes, in their builds for CPUs. Everything stays on the loopback device."""

import json
import re
import subprocess
import sys

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.recipe.support import write_recipe
from tests.tiny import save_tiny_model
from tests.trainer.distributed.launching import ROOT, finish, start
from trl_multiadv.runs.completions import read_completions

pytestmark = pytest.mark.vllm

VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    # With these two, the engine neither compiles nor warms up.
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
}
VLLM = {"use_vllm": True, "vllm_max_model_length": 64}
EVERY_STEP = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
FIRST_IS_BEST = {"load_best_model_at_end": True, "metric_for_best_model": "completions/max_length"}


@pytest.fixture(scope="module", autouse=True)
def variables():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in VARIABLES.items():
            patch.setenv(name, value)
        patch.setattr("torch._dynamo.config.disable", True)  # This process has read its variable already.
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """vLLM's smallest head size, and weights large enough that each token depends on those before it."""
    return save_tiny_model(tmp_path_factory.mktemp("model"), head_dim=32, initializer_range=0.3)


@pytest.fixture(scope="module", params=["one_process", "tensor_parallel"])
def comparison(request, model, tmp_path_factory):
    """The folders of two runs of one command, and its output."""
    folder, alone = tmp_path_factory.mktemp(request.param), request.param == "one_process"
    own = {"use_peft": False, "vllm_tensor_parallel_size": 1 if alone else 2}
    config = write_recipe(folder, model, **VLLM, **EVERY_STEP, **FIRST_IS_BEST, **own)
    command = ["-m", "tests.recipe.watched_vllm", "compare", "--config", config, "--output_dir", folder / "runs"]
    command += ["--estimators", "gdpo", "--seeds", "0", "1"]
    if alone:
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        status, output = finish(subprocess.Popen([sys.executable, *command], cwd=ROOT, **piped))
    else:
        status, output = finish(start("multi_gpu", *command))
    assert status == 0 and "Traceback" not in output, output
    return [folder / "runs" / "gdpo" / f"seed-{seed}" for seed in range(2)], output


def state_of(run):
    return json.loads((run / "trainer_state.json").read_text())


def test_every_batch_is_sampled_from_the_model_in_training(comparison):
    for run in comparison[0]:
        entries = [item for entry in state_of(run)["log_history"] for item in entry.items()]
        gaps = [value for name, value in entries if name.endswith("sampling/sampling_logp_difference/max")]
        assert len(gaps) == 4 and max(gaps) < 1e-3


def test_the_second_run_holds_no_model_of_the_first(comparison):
    counts = re.findall(r"Models left from earlier runs: (\d+)", comparison[1])
    assert len(counts) >= 2 and set(counts) == {"0"}


def test_greedy_scores_are_those_of_the_best_checkpoint(comparison):
    def greedy(folder, prompts):
        model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        written = model.generate(**inputs, max_new_tokens=6, do_sample=False)[:, inputs.input_ids.shape[1] :]
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    for run in comparison[0]:
        lines = [line for line in read_completions(run / "held_out_after.jsonl") if line["decoding"] == "greedy"]
        best, last = (greedy(run / f"checkpoint-{step}", [line["row"]["prompt"] for line in lines]) for step in (1, 2))
        assert state_of(run)["best_global_step"] == 1
        assert [line["completions"][0] for line in lines] == best != last


def test_qlora_keeps_small_updates_and_greedy_scoring_takes_a_top_k(model, tmp_path):
    # Only now that the variables are set, since these import vLLM.
    from vllm import SamplingParams

    from tests.recipe.watched_vllm import use_plain_linears
    from trl_multiadv.recipe.build.loading import build_recipe, read_settings

    use_plain_linears()
    qlora = {"load_in_4bit": True, "bf16": True, "dtype": "bfloat16", "learning_rate": 1e-5, "max_steps": 3}
    config = write_recipe(tmp_path, model, top_k=5, vllm_importance_sampling_correction=False, **VLLM, **qlora)
    recipe = build_recipe(*read_settings(config))
    with recipe.open_trainer(splits := recipe.load_data()) as trainer:
        layer, engine = trainer.model.base_model.model.model.layers[0].self_attn.q_proj, trainer.vllm_generation.llm
        before = layer.lora_A["default"].weight.detach().clone()
        trainer.train()
        assert type(layer.base_layer).__name__ == "Linear4bit"
        assert (layer.lora_A["default"].weight != before).float().mean() > 0.9

        # Returning candidates needs Triton's kernels, but the check of each request goes by this flag alone.
        engine.llm_engine.model_config.return_sampling_mask = True
        with pytest.raises(ValueError, match="requires temperature > 0"):
            engine.generate("1", SamplingParams(temperature=0))
        assert len(trainer.score_held_out(splits[1], num_generations=1, greedy=True).completions) == 6
