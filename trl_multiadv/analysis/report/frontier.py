"""The page of a frontier: what each bound costs, and the same prompts answered at each."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...runs.completions import completions_file, read_completions
from ...runs.files import FRONTIER_FILE, REPORT_FILE, Json, read_record
from .drawing import BOTTOM, LEFT, RIGHT, TOP, ticks
from .page import template

PROMPTS = 8


@dataclass
class Axis:
    ticks: list[float]
    first: int
    last: int

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.first + (self.last - self.first) * share, 1)


def write_frontier_report(folder: Path) -> Path:
    record: Json = read_record(folder / FRONTIER_FILE, "points", "start", "vary") or {}
    varied, _, side = record["vary"].rpartition(".")
    start: Json = {"rewards": record["start"], "bound": None}
    models = [start, *record["points"]]
    files = [completions_file(folder / "ends" / "tight", "before")]
    files += [completions_file(folder / point["model"], "after") for point in record["points"]]
    lines = [
        islice((each for each in read_completions(file) if each["decoding"] == "sampled"), PROMPTS) for file in files
    ]

    def axis(name: str, first: int, last: int, more: list[float]) -> Axis:
        values = [value for each in models for value in each["rewards"][name].values() if value is not None] + more
        return Axis(ticks(min(values), max(values)), first, last)

    measured = [name for name in record["start"] if all(each["rewards"][name]["mean"] is not None for each in models)]
    charts: list[Json] = [
        {"name": name, "y": axis(name, BOTTOM, TOP, [])} for name in measured if name != varied and varied in measured
    ]
    page = template("frontier.html").render(
        title=folder.resolve().name,
        record=record,
        varied=varied,
        side=side.replace("_", " "),
        models=models,
        charts=charts,
        x=axis(varied, LEFT, RIGHT, [point["bound"] for point in record["points"]]),
        answers=list(zip(*lines, strict=False)),
    )
    (path := folder / REPORT_FILE).write_text(page, encoding="utf-8")
    return path
