"""TRL's own worker in its spawned process, and its whole trainer."""

import time
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from builders.tokenizer import tiny_tokenizer
from tests.asynchronous.server import serving
from tests.asynchronous.support import chats, loop_arguments, make_config, make_trainer, running_worker, take
from tests.trainer.helpers import logged
from trl_multiadv import async_loop, compute_advantages, rewards
from trl_multiadv.runs.reward_log import read_groups

pytestmark = pytest.mark.long
REPLIES = ["12", "13", "```python\ndef f():\n    return 12\n```", '{"a": 12}']


def slow(signal, prompts, completions, **_):
    """For the second row, it waits until later groups have been served. The limit turns a deadlock into a failure."""
    deadline = time.monotonic() + 60
    while prompts[0][0]["content"] == "q1" and not Path(signal).exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return [None] * len(completions)


def test_built_in_rewards_score_in_the_worker_while_it_generates_on(tmp_path):
    tokenizer, served = tiny_tokenizer(), count()

    def sample(request):
        if (number := next(served)) == 20:
            (tmp_path / "signal").touch()
        ids = [*tokenizer.encode(REPLIES[number % 4]), tokenizer.eos_token_id]
        return ids, [-1.0] * len(ids)

    math = rewards.math_accuracy()
    functions = [math, rewards.code_tests(), rewards.json_schema({"type": "object"}), rewards.regex_format(r"^\d+$")]
    functions += [rewards.only_if(rewards.length_budget(5), math), partial(slow, tmp_path / "signal")]
    arguments = loop_arguments(functions, dataset=chats(answer="12", tests=["assert f() == 12"]))
    with (
        serving(sample) as url,
        running_worker(async_loop("advantage_sum"), make_config(tmp_path, url), **arguments) as worker,
    ):
        samples = take(worker, 8)
    group = next(read_groups(tmp_path))
    assert sum(group["rewards"]["code_tests"]) == sum(group["rewards"]["json_schema"]) == 1
    assert sum(group["rewards"]["regex_format"]) == 2 and sum(group["rewards"]["length_budget_if_math_accuracy"]) == 1
    expected = compute_advantages([list(zip(*group["rewards"].values(), strict=True))], "advantage_sum")[0]
    assert [sample.advantage for sample in samples[:4]] == pytest.approx(expected.tolist(), abs=1e-6)


class Engine:
    """Samples from the adapter that a request names."""

    def __init__(self, folder):
        self.folder, self.models = folder, {}

    def load(self, request):
        base = AutoModelForCausalLM.from_pretrained(self.folder)
        self.models[request["lora_name"]] = PeftModel.from_pretrained(base, request["lora_path"])

    @torch.no_grad()
    def sample(self, request):
        ids, scores = [], []
        while len(ids) < request["max_tokens"] and not set(ids) & set(request["stop_token_ids"]):
            log_probs = (
                self.models[request["model"]](torch.tensor([request["prompt"] + ids])).logits[0, -1].log_softmax(0)
            )
            ids.append(torch.multinomial(log_probs.exp(), 1).item())
            scores.append(log_probs[ids[-1]].item())
        return ids, scores


def test_the_whole_trainer_logs_our_figures_and_resumes_the_controller(tiny_model, tmp_path, monkeypatch):
    engine, options = (
        Engine(tiny_model),
        {"max_completion_length": 2, "token_budget": 32, "max_staleness": 2, "save_steps": 6},
    )
    with serving(engine.sample, engine.load) as url:
        trainer = make_trainer(monkeypatch, tiny_model, make_config(tmp_path, url, max_steps=8, **options))
        trainer.train()
        before = list(read_groups(tmp_path))
        resumed = make_trainer(monkeypatch, tiny_model, make_config(tmp_path, url, max_steps=9, **options))
        resumed.train(str(tmp_path / "checkpoint-6"))
    assert max(logged(trainer, "rewards/low/weight")) > 1 and max(logged(trainer, "rewards/low/share")) > 0.5
    assert logged(trainer, "sampling/importance_sampling_ratio/mean") == pytest.approx([1] * 8, abs=0.01)
    after, kept = list(read_groups(tmp_path)), [group for group in before if group["step"] <= 6]
    assert after[: len(kept)] == kept and after[len(kept)]["step"] == 7
    states = list(read_groups(tmp_path / "multiadv_async_state.jsonl"))
    saved, restored = [state for state in states if state["step"] <= 6][-2:]
    assert restored["version"] == 8 and restored["targets"] == saved["targets"]
    assert saved["targets"]["multipliers"]["low"]["integral"]["+"] > 0
