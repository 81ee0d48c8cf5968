"""Time the loading of a mixture, and the opening of a dump with held-out prompts, at one size and at ten times that.

OMP_NUM_THREADS=1 python -m benchmarks.data_scaling [--scale 1]

A ratio near 10 is linear growth. Each time is the lower of two tries, in CPU seconds.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from builders.parity import ALPHABET, build_model
from builders.tokenizer import tiny_tokenizer
from trl_multiadv import MultiAdvConfig, MultiAdvTrainer, rewards
from trl_multiadv.cli.output import print_table
from trl_multiadv.data.mixture import Mixture
from trl_multiadv.data.recorded.dump import open_dump


def write(path: Path, rows: Iterable[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def question(number: int) -> str:
    """They differ only near the end, which is the hardest case for a search."""
    return f"Think step by step, and then give the price of each apple if {number} of them cost 12 coins."


def mixture(folder: Path, tasks: int, rows: int) -> float:
    """Each task has a column of its own."""
    for task in range(tasks):
        write(folder / f"{task}.jsonl", ({"prompt": question(task * rows + n), f"own{task}": n} for n in range(rows)))
    parts = {f"task{task}": {"dataset_name": f"{task}.jsonl"} for task in range(tasks)}
    began = time.process_time()
    train, held_out = Mixture.parse({"mixture": parts, "eval_size": 0.1}).load({name: {} for name in parts}, folder)
    seconds = time.process_time() - began
    assert held_out is not None and len(train) + len(held_out) == tasks * rows
    return seconds


def dump(folder: Path, prompts: int, bare: bool) -> float:
    """A tenth of the prompts are held out. Either the dump or the held-out set wraps them in words of its own."""
    asked = list(map(question, range(prompts)))
    if bare:
        rows = [{"prompt": text, "completions": ["a", "b"], "score": [0, 1]} for text in asked]
    else:
        rows = [{"input": f"[INST] {text} [/INST]", "output": "a", "score": k} for text in asked for k in (0, 1)]
    path = write(folder / "dump.jsonl", rows)
    held_out = [{"prompt": [{"role": "user", "content": "Solve: " * bare + text}]} for text in asked[::10]]
    build_model().save_pretrained(folder / "model")
    args = MultiAdvConfig(str(folder / "run"), recorded_rollouts=str(path), use_cpu=True, bf16=False, report_to="none")
    began = time.process_time()
    open_dump(path)
    seconds = time.process_time() - began
    # Loading the model takes the same time at any size, and would hide the growth.
    tokenizer = tiny_tokenizer(ALPHABET)
    recorded = MultiAdvTrainer(
        str(folder / "model"), rewards.stored("score"), args, processing_class=tokenizer
    ).recorded
    began = time.process_time()
    recorded.hold_out(held_out)
    assert recorded.completions == 2 * (prompts - len(held_out))
    return seconds + time.process_time() - began


CASES: dict[str, tuple[int, Callable[[Path, int], float]]] = {
    "mixture: tasks of 1,000 rows": (5, partial(mixture, rows=1000)),
    "mixture: tasks of 50 rows": (30, partial(mixture, rows=50)),
    "mixture: rows in each of 3 tasks": (2000, lambda folder, rows: mixture(folder, 3, rows)),
    "dump: prompts in another template": (3000, partial(dump, bare=False)),
    "dump: bare prompts": (3000, partial(dump, bare=True)),
}


def best_of_two(measure: Callable[[Path, int], float], size: int) -> float:
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        return min(measure(Path(folder), size) for folder in (first, second))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiplies every size")
    scale, table = parser.parse_args().scale, []
    for name, (size, measure) in CASES.items():
        small, large = (best_of_two(measure, times * scale * size) for times in (1, 10))
        table.append([name, f"{scale * size:,}", small, large, f"{large / small:.1f}"])
    print_table("CPU seconds", ["case", "size", "at that size", "at 10 times", "ratio"], table)


if __name__ == "__main__":
    main()
