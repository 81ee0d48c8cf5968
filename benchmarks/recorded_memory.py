"""Read dumps of growing size as training does, without a model, and report the time and the peak memory.

OMP_NUM_THREADS=1 python benchmarks/recorded_memory.py [--completions 100000 1000000]
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from trl_multiadv.cli.output import print_table
from trl_multiadv.data.recorded.dump import open_dump

GROUP, CHARACTERS = 8, 1000


def write(path: Path, completions: int) -> None:
    """verl's layout at its hardest: one step, in which a group's rows lie as far apart as they can."""
    with path.open("w") as file:
        for row in range(completions):
            prompt = f"user\nQuestion {row % (completions // GROUP)}\nassistant\n"
            line = {"input": prompt, "output": f"{row:>{CHARACTERS}}", "gts": "7", "score": row % 3, "acc": row % 2}
            file.write(json.dumps(line | {"step": 1}) + "\n")


def measure(path: Path) -> list[float]:
    """CPU seconds to open the dump and to read every group in random order, and the megabytes added at the peak."""
    memory, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    dump = open_dump(path)
    opened = time.process_time()
    for group in np.random.default_rng(0).permutation(len(dump.sizes)):
        assert len(list(dump.samples(group))) == GROUP
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    return [opened - began, time.process_time() - opened, added]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--completions", nargs="+", type=int, default=[100_000, 1_000_000])
    rows = []
    for count in parser.parse_args().completions:
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as fresh:
            write(path := Path(folder) / "1.jsonl", count)
            rows.append([f"{count:,}", path.stat().st_size / 2**20, *fresh.submit(measure, path).result()])
    print_table("Recorded rollouts", ["completions", "file, MB", "opening, s", "an epoch, s", "memory, MB"], rows)


if __name__ == "__main__":
    main()
