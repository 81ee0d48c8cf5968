"""The fast path beside TRL's on two ranks, and resuming, under each launch config. One launch runs all its cases."""

import faulthandler
import json
import os
import sys
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.distributed.tensor import DTensor
from transformers import TrainerCallback
from trl import GRPOTrainer

from builders.parity import PROMPTS, FastTrainer, build_model, build_trainer, script_completions
from tests.fast.setups import assert_same_metrics, assert_same_training, count_tokens, logged, tool_user
from tests.tiny import save_tiny_model
from tests.trainer.distributed.launching import DEEPSPEED, finish, start
from tests.trainer.distributed.train_anywhere import shard_on_cpus

KINDS = {"multi_gpu": "MULTI_GPU", "fsdp2": "FSDP", "zero2": "DEEPSPEED", "zero3": "DEEPSPEED"}
LONG = PROMPTS[0]
# A step takes four prompts, of which the second rank gets the last two. The completions of "ihg" tie.
ONE_RANK_IDLE = [LONG, "defg", "ihg", "ihg"]


def whole_weights(model):
    parameters, gathered = [each for each in model.parameters() if each.requires_grad], nullcontext()
    if hasattr(parameters[0], "ds_id"):
        from deepspeed import zero

        gathered = zero.GatheredParameters(parameters)
    with gathered, torch.no_grad():
        return torch.cat([(each.full_tensor() if isinstance(each, DTensor) else each).flatten() for each in parameters])


class Updates(TrainerCallback):
    """Plain SGD's steps stand for the gradients, which DeepSpeed has used up before any callback runs."""

    def __init__(self):
        self.steps = []

    def on_step_begin(self, args, state, control, model, **_):
        self.before = whole_weights(model)

    def on_step_end(self, args, state, control, model, **_):
        self.steps.append(whole_weights(model) - self.before)


def train(trainer, checkpoint=None):
    trainer.pop_callback(trainer.gradients)
    trainer.gradients, trainer.tokens = Updates(), count_tokens(trainer)
    trainer.add_callback(trainer.gradients)
    trainer.train(checkpoint)
    state = trainer.accelerator.state
    assert (state.num_processes, state.distributed_type.value) == (2, KINDS[CONFIG])
    return trainer


def build(cls, folder, kind="llama", **options):
    options = {"use_cpu": False, "per_device_train_batch_size": 4, "max_steps": 2, "learning_rate": 0.1, **options}
    return build_trainer(cls, folder, str(folder.parent / kind), **options)


def compare(make, verdict=None):
    stock, fast = (train(make(cls)) for cls in (GRPOTrainer, FastTrainer))
    assert_same_training(stock, fast, tolerance=1e-3)
    assert_same_metrics(stock, fast)
    assert fast._fast.verdicts.get("log-probabilities") == verdict
    return stock, fast


def scripted(folder, **options):
    return lambda cls: script_completions(build(cls, folder, **options))


def packed(folder, **options):
    stock, fast = compare(scripted(folder, **options))
    assert sum(fast.tokens) < 0.8 * sum(stock.tokens)


def group_across_ranks(folder):
    compare(scripted(folder, per_device_train_batch_size=1, loss_type="grpo"))


def one_rank_idle(folder, **options):
    _, fast = compare(scripted(folder, prompts=ONE_RANK_IDLE, **options))
    if RANK == 1:  # With sharded weights, a second pass would only make the first rank wait.
        assert (fast.tokens == [1] * 4) != fast._fast.sharded


def one_rank_idle_and_the_other_nearly(folder, kind="llama", **options):
    def reward(prompts, **_):
        return [float(row if prompt == "a" else 0) for row, prompt in enumerate(prompts)]

    one_pass = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    options |= {"prompts": [LONG, "a", LONG, LONG], "reward": reward, "shuffle_dataset": False, **one_pass}
    _, fast = compare(scripted(folder, kind=kind, **options))
    assert logged(fast, "fast_path/frac_rows_skipped") == [0.75] * 2
    assert (max(fast.tokens) <= 2) == (RANK == 1)
    assert fast._fast.enabled


def one_rank_cannot_pack(folder):
    """In the first step, when the self-check is due, and again in the third."""

    def make(cls):
        trainer = script_completions(build(cls, folder, prompts=[LONG, LONG[1:], "ihg", LONG[2:]], max_steps=3))
        make_batch = trainer._generate_and_score_completions

        def with_gaps(inputs):
            batch = make_batch(inputs)
            if RANK == 1 and trainer.state.global_step != 1:
                batch["prompt_mask"][:, -2] = 0
            return batch

        trainer._generate_and_score_completions = with_gaps
        return trainer

    stock, fast = compare(make)
    assert any("gaps" in reason for reason in fast._fast.reasons) == (RANK == 1)
    assert sum(fast.tokens[2:4]) < 0.8 * sum(stock.tokens[2:4])


def one_rank_fails_the_self_check(folder):
    def make(cls):
        trainer = script_completions(build(cls, folder))
        if RANK == 1:  # This mixes tokens, so packing changes the result.
            trainer.model.model.layers[0].mlp.register_forward_hook(lambda module, args, output: output.cumsum(1))
        return trainer

    stock, fast = (train(make(cls)) for cls in (GRPOTrainer, FastTrainer))
    assert_same_training(stock, fast, tolerance=1e-3)
    assert (fast._fast.verdicts["log-probabilities"] is None) == (RANK == 0)


def tools(folder):
    stock, fast = compare(lambda cls: tool_user(cls, str(folder.parent / "tiny"), folder, use_cpu=False))
    assert sum(fast.tokens) < 0.8 * sum(stock.tokens)


def token_budget(folder, **options):
    """The first rank has the long prompts, and would by itself need more passes."""
    _, fast = compare(scripted(folder, own={"micro_batch_tokens": 40}, **options))
    counts = fast.accelerator.gather(torch.tensor([len(fast.tokens)]))
    assert counts[0] == counts[1] == sum(logged(fast, "fast_path/passes")) > 4
    assert max(fast.tokens) <= 40


def resume(folder, **options):
    """With real sampling and Adam, from the middle of a batch, and on into a new one."""
    options |= {"optim": "adamw_torch", "learning_rate": 0.01, "num_iterations": 2, "max_steps": 4, "save_steps": 1}
    whole = train(build(FastTrainer, folder, save_strategy="steps", **options))
    resumed = train(build(FastTrainer, folder, **options), folder / "checkpoint-1")
    assert all(step.any() for step in whole.gradients.steps)
    assert torch.equal(torch.stack(resumed.gradients.steps), torch.stack(whole.gradients.steps[1:]))
    assert logged(resumed, "entropy") == logged(whole, "entropy")


CHECKPOINTED_LORA = {"lora": {}, "gradient_checkpointing": True, "ddp_find_unused_parameters": False}
CASES = {
    "full": packed,
    "lora": partial(packed, **CHECKPOINTED_LORA),
    "reference_model": partial(packed, beta=0.2, num_iterations=2),
    "reference_without_adapter": partial(packed, lora={}, beta=0.2, num_iterations=2),
    "group_across_ranks": group_across_ranks,
    "idle": one_rank_idle,
    "idle_bnpo": partial(one_rank_idle, loss_type="bnpo"),
    "nearly_idle": one_rank_idle_and_the_other_nearly,
    "nearly_idle_lora": partial(one_rank_idle_and_the_other_nearly, **CHECKPOINTED_LORA),
    "hybrid": partial(one_rank_idle_and_the_other_nearly, kind="lfm2"),
    "sinks": partial(one_rank_idle_and_the_other_nearly, kind="gpt_oss", router_aux_loss_coef=0.0),
    "cannot_pack": one_rank_cannot_pack,
    "self_check": one_rank_fails_the_self_check,
    "tools": tools,
    "token_budget": partial(token_budget, prompts=ONE_RANK_IDLE),
    "token_budget_lora": partial(token_budget, beta=0.2, num_iterations=2, loss_type="grpo", **CHECKPOINTED_LORA),
    "token_budget_two_spans": partial(token_budget, steps_per_generation=2, gradient_accumulation_steps=4),
    "resume_token_budget": partial(resume, own={"micro_batch_tokens": 40}),
    "resume": resume,
    "resume_lora": partial(resume, lora={}),
}


@pytest.fixture(
    scope="module",
    params=["multi_gpu", "fsdp2", pytest.param("zero2", marks=DEEPSPEED), pytest.param("zero3", marks=DEEPSPEED)],
)
def failures(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    save_tiny_model(folder / "tiny")
    for kind in ("llama", "lfm2", "gpt_oss"):
        build_model(kind).save_pretrained(folder / kind)
    status, output = finish(start(request.param, __file__, request.param, folder))
    assert status == 0, output
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.parametrize("case", CASES)
def test_on_two_ranks(failures, case):
    for rank in failures:
        assert rank[case] is None, rank[case]


if __name__ == "__main__":
    CONFIG, root, RANK = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])
    shard_on_cpus()
    results = dict.fromkeys(sys.argv[3:] or CASES)
    for name in results:
        faulthandler.dump_traceback_later(120, exit=True)  # Shows where a rank hangs.
        try:
            CASES[name](root / name)
        except Exception:
            results[name] = traceback.format_exc()
            print(name, results[name], flush=True)
    (root / f"rank{RANK}.json").write_text(json.dumps(results))
