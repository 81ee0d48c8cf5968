"""What each of two ranks does for test_two_ranks.py. All in one launch, since starting processes takes longest."""

import os
import signal
import sys
from pathlib import Path

import torch

from tests.estimators.rows import KINDS
from tests.trainer.agents import SCRIPT, agent
from tests.trainer.helpers import Recorder, low, make_trainer, prompts, rare, sometimes, trained, weights_of, wide

REWARDS, WEIGHTS = (low, wide, sometimes), [1.0, 0.25, 2.0]
# Each rank holds 6 of 12 completions, so the middle group of three is split. Evaluation pads 4 prompts to 6.
SPLIT = {
    "per_device_train_batch_size": 2,
    "steps_per_generation": 3,
    "gradient_accumulation_steps": 2,
    "num_iterations": 2,
    "per_device_eval_batch_size": 6,
}
CURRICULUM = {"low": {"type": "curriculum", "after": "rare", "threshold": 0.01, "window": 2}}


def summary(trainer):
    return {"batches": trainer.batches, "micro_batches": trainer.micro_batches, "logs": trainer.state.log_history}


def estimator(model, folder, rank, name):
    options = {"estimator": name, "reward_weights": WEIGHTS, "max_steps": 4, **SPLIT}
    trainer = trained(model, folder / f"rank{rank}", REWARDS, trainer=Recorder, **options)
    result = {key: list(values) for key, values in summary(trainer).items()}
    trainer.batches.clear()
    state = trainer.accelerator.state
    result["world"] = (state.num_processes, state.distributed_type.value)
    return result | {"eval": trainer.evaluate(prompts(4)), "eval_batches": trainer.batches}


def streamed_evaluation(model, folder, rank):
    def index(prompts, **_):
        return [float(prompt.strip("q?")) for prompt in prompts]

    return make_trainer(model, folder, [index], **SPLIT).evaluate(prompts(4).to_iterable_dataset())


def one_sided_metric(model, folder, rank):
    def chatty(completion_ids, log_metric, log_extra, **_):
        if rank == 1:
            log_metric("only_here", 3.0)
            log_extra("note", ["x"] * len(completion_ids))
        return low(completion_ids)

    return trained(model, folder, [chatty], **SPLIT).state.log_history


def resume(model, folder, rank, **options):
    options = {"max_steps": 8, "save_strategy": "steps", "save_steps": 4, "dataset": prompts(3), **SPLIT, **options}
    whole = trained(model, folder, trainer=Recorder, **options)
    resumed = make_trainer(model, folder, **options)
    resumed.train(folder / "checkpoint-4")
    return summary(whole) | {"whole": weights_of(whole), "resumed": weights_of(resumed)}


def shares(model, folder, rank, **options):
    dataset = prompts(12).add_column("source", ["small"] * 2 + ["large"] * 10)
    options |= {"task_column": "source", "task_shares": {"small": 2, "large": 1}, "log_reward_text": True}
    return resume(model, folder, rank, rewards=(rare, low), dataset=dataset, **options)


def objective(model, folder, rank, loss_type):
    return summary(trained(model, folder, (low,), trainer=Recorder, loss_type=loss_type, max_steps=1))


def turns(model, folder, rank):
    dynamic = {"dynamic_sampling": True, "dynamic_sampling_reward": "key_value", "script": SCRIPT[:2] * 5 + SCRIPT[2:]}
    trainer = agent(model, folder, max_steps=4, **SPLIT, **dynamic)
    trainer.train()
    trainer.evaluate(trainer.train_dataset.select(range(5)))
    return summary(trainer)


def failure(model, folder, rank, kind):
    def fragile(completion_ids, **_):
        scores = low(completion_ids)
        if rank == 0:
            return scores
        return {"raise": lambda: 1 / 0, "inf": lambda: [float("inf"), *scores[1:]], "short": lambda: scores[1:]}[kind]()

    try:
        trained(model, folder, [wide, fragile], **SPLIT)
    except ValueError as error:
        return str(error)


def stopped(model, folder, rank):
    """Only one rank gets the signal."""

    def sending(trainer_state, **batch):
        if rank == 1 and not trainer_state.global_step:
            signal.raise_signal(signal.SIGTERM)
        return low(**batch)

    try:
        trained(model, folder, [sending], max_steps=4, **SPLIT)
    except SystemExit as stop:
        return stop.code, sorted(path.name for path in folder.glob("checkpoint-1/rng_state*"))


if __name__ == "__main__":
    model, root, rank = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])
    dynamic = {"dynamic_sampling": True, "dynamic_sampling_reward": "rare", "reward_schedules": CURRICULUM}
    scenarios = {
        **{name: (estimator, {"name": name}) for name in KINDS},
        **{kind: (failure, {"kind": kind}) for kind in ("raise", "inf", "short")},
        **{name: (objective, {"loss_type": name}) for name in ("pacs", "rover")},
        "stopped": (stopped, {}),
        "streamed": (streamed_evaluation, {}),
        "turns": (turns, {}),
        "metric": (one_sided_metric, {}),
        "resume": (resume, {}),
        "targets": (
            resume,
            {"rewards": (rare, low), "reward_targets": {"low": {"at_least": 0.8}}, "dataset": prompts()}
            | {"optim": "sgd", "ensure_targets": False},
        ),
        "shares": (shares, {"max_steps": 15}),
        "dynamic_shares": (shares, dynamic),
        "dynamic": (resume, {"rewards": (rare, low), "dataset": prompts(), **dynamic}),
    }
    results = {name: run(model, root / name, rank, **options) for name, (run, options) in scenarios.items()}
    torch.save(results, root / f"rank{rank}.pt")
