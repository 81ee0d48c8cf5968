"""Targets under `async_loop`'s stages, when a batch is trained on some steps after it was sampled.

A plain loop stands in for TRL's trainer. Like that, it weights each token by its importance ratio, and leaves out
those whose ratio is outside 0.5 to 5.

python -m benchmarks.learning.delay [--folder runs/targets-benchmark] [--delays 0 1 4 8]
"""

import argparse
import json
import random
from collections import deque
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from trl_multiadv import async_loop
from trl_multiadv.asynchronous.credit import WindowCredit
from trl_multiadv.asynchronous.weights import StreamWeights
from trl_multiadv.cli.output import print_table
from trl_multiadv.rewards.base import specs_of

from . import guesses
from .targets import TASKS, Bounds, cases, counts

PROMPTS, GENERATIONS = 16, 4


class Game:
    def __init__(self, folder: Path, task: str) -> None:
        self.names, path = TASKS[task].rewards, folder / TASKS[task].model
        self.model, self.tokenizer = AutoModelForCausalLM.from_pretrained(path), AutoTokenizer.from_pretrained(path)

    def log_probs(self, ids: torch.Tensor) -> torch.Tensor:
        logits = self.model(ids[:, :-1], use_cache=False, logits_to_keep=guesses.LONGEST).logits
        return logits.log_softmax(-1).gather(-1, ids[:, -guesses.LONGEST :, None])[..., 0]

    @torch.no_grad()
    def play(self, rows: list[dict]) -> tuple[torch.Tensor, ...]:
        """The tokens, the completions' mask and log-probabilities, and the rewards."""
        ids = new = self.tokenizer([row["prompt"] for row in rows], return_tensors="pt").input_ids
        cache, scores = None, []
        for _ in range(guesses.LONGEST):
            output = self.model(new, cache=cache, logits_to_keep=1)
            cache, log_probs = output.cache, output.logits[:, -1].log_softmax(-1)
            new = torch.multinomial(log_probs.exp(), 1)
            ids, scores = torch.cat([ids, new], 1), [*scores, log_probs.gather(1, new)]
        written = ids[:, -guesses.LONGEST :]
        ends = written == self.tokenizer.eos_token_id
        mask = ends.cumsum(1) - ends.long() == 0
        texts = self.tokenizer.batch_decode(written.where(mask, self.tokenizer.pad_token_id), skip_special_tokens=True)
        columns, lengths = {key: [row[key] for row in rows] for key in rows[0]}, mask.sum(1).tolist()
        rewards = [lengths if name == "tokens" else getattr(guesses, name)(texts, **columns) for name in self.names]
        return ids, mask, torch.cat(scores, 1), torch.tensor(rewards, dtype=torch.float64).T


def train(arguments: argparse.Namespace, task: str, bounds: Bounds, delay: int, seed: int) -> np.ndarray:
    """The held-out means of the rewards."""
    rows, test = ([*map(json.loads, (arguments.folder / f"{each}.jsonl").open())] for each in ("train", "test"))
    game, rng, queue = Game(arguments.folder, task), random.Random(seed), deque()
    torch.manual_seed(seed)
    options = async_loop(reward_targets=bounds).multiadv_options
    setup = options.setup(specs_of([], game.names))
    weights, credit = StreamWeights(setup), WindowCredit(setup, options.window)
    optimizer = torch.optim.AdamW(game.model.parameters(), arguments.learning_rate, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, arguments.steps)
    for _ in range(arguments.steps):
        while len(queue) <= delay:
            *batch, rewards = game.play([row for row in rng.sample(rows, PROMPTS) for _ in range(GENERATIONS)])
            advantages = [
                credit.assign(each, weights.observe(each), weights.mix).advantages
                for each in rewards.split(GENERATIONS)
            ]
            queue.append((*batch, torch.cat(advantages).float()))
        ids, mask, old, advantages = queue.popleft()
        log_probs = game.log_probs(ids)
        ratio = (log_probs.detach() - old).exp()
        kept = mask & (ratio >= 0.5) & (ratio <= 5)
        (-(ratio * log_probs * advantages[:, None] * kept).sum() / mask.sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        weights.end_batch()
    return game.play(test)[-1].mean(0).numpy()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/targets-benchmark"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["length", "abstain", "two", "stakes"])
    parser.add_argument("--delays", nargs="+", type=int, default=[0, 1, 4, 8])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    arguments = parser.parse_args(argv)
    guesses.prepare(arguments.folder)
    rows = []
    for delay in arguments.delays:
        totals, shares = np.zeros(3, dtype=int), {task: [] for task in arguments.tasks}
        for task, bounds in cases(arguments):
            means = np.array([train(arguments, task, bounds, delay, seed) for seed in arguments.seeds])
            totals += counts(task, bounds, means)
            shares[task].append(means[:, 0].mean() / guesses.best(TASKS[task].rewards, bounds))
        rows.append([delay, *totals.tolist(), *(f"{np.mean(each):.0%}" for each in shares.values())])
    headers = ["delay", "met", "near or met", "near", *(f"{task}, of the best" for task in arguments.tasks)]
    print_table(f"{len(arguments.seeds) * len(cases(arguments))} runs at each delay", headers, rows)


if __name__ == "__main__":
    disable_progress_bar()
    main()
