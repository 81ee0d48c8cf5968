"""The time and size of `trl-multiadv report` on a long reward log, beside the time of only parsing that log.

python benchmarks/report_scaling.py [--completions 1000000] [--generations 8] [--characters 0 300]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from trl_multiadv.runs import reward_log

NAMES = ("correct", "format", "length")
GROUPS_PER_STEP = 16


def write_log(folder: Path, completions: int, generations: int, characters: int) -> None:
    """Three rewards, in the trainer's own format. Every text is different."""
    random = np.random.default_rng(0)
    filler = ("Let us think, and then answer. " * (characters // 30 + 1))[: max(characters - 20, 0)]
    for step in range(1, completions // (generations * GROUPS_PER_STEP) + 2):
        rewards = random.random((GROUPS_PER_STEP, len(NAMES), generations)).round(7)
        rewards[:, :2] = rewards[:, :2].round()
        terms = (rewards - rewards.mean(-1, keepdims=True)).round(7)
        groups = []
        for index in range(GROUPS_PER_STEP):
            group = {
                **{"step": step, "batch": step, "group": index, "estimator": "dr_grpo"},
                "weights": dict.fromkeys(NAMES, 1.0),
                "rewards": dict(zip(NAMES, rewards[index].tolist(), strict=True)),
                "contributions": dict(zip(NAMES, terms[index].tolist(), strict=True)),
                "advantages": terms[index].sum(0).round(7).tolist(),
                "lengths": random.integers(20, 200, generations).tolist(),
            }
            if characters:
                texts = [f"{filler}\nAnswer: {step}.{index}.{row}" for row in range(generations)]
                group["prompt"] = [{"role": "user", "content": filler}]
                group["completions"] = [[{"role": "assistant", "content": text}] for text in texts]
            groups.append(group)
        reward_log.append_groups(folder, groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--completions", type=int, default=1_000_000)
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--characters", type=int, nargs="+", default=[0, 300], help="of each text; 0 logs none")
    arguments = parser.parse_args()
    print("characters  log MB  parsing, CPU s  report, CPU s  report, wall s  ratio  page kB  memory MB")
    for characters in arguments.characters:
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch) / reward_log.FILE_NAME
            write_log(log.parent, arguments.completions, arguments.generations, characters)
            began = time.process_time()
            with log.open("rb") as file:
                for line in file:
                    json.loads(line)
            parsing, began = time.process_time() - began, time.perf_counter()
            command = [sys.executable, "-m", "trl_multiadv", "report", scratch]
            silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
            usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=silent), 0)[2]
            wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
            page = (log.parent / "report.html").stat().st_size
            print(
                f"{characters:10}  {log.stat().st_size / 1e6:6.0f}  {parsing:14.1f}  {cpu:13.1f}  {wall:14.1f}  "
                f"{cpu / parsing:5.1f}  {page / 1e3:7.0f}  {usage.ru_maxrss / 1e3:9.0f}"
            )


if __name__ == "__main__":
    main()
