"""Pick the text to show: the same prompts before and after, and what the model keeps repeating."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...intervals import row_means
from ...runs.completions import completions_file, read_completions
from ...runs.run import Json
from ...transcripts import answers, output, transcript

PROMPTS = 24
DISTINCT_COMPLETIONS = 4
REPEATS = 6
NOTABLE = 0.05  # An output that is a smaller share of all says nothing of a collapse.


class ShownCompletion(NamedTuple):
    text: str
    times: int
    rewards: dict[str, float | None]
    contributions: dict[str, float]
    cut_off: bool
    reasons: dict[str, str]


@dataclass
class Prompt:
    """One held-out row. `before` and `after` hold the lines of the two files, by way of decoding."""

    row: Json
    before: dict[str, Json]
    after: dict[str, Json]
    changes: dict[str, float] = field(default_factory=dict)
    """After minus before, for each reward whose mean moved."""

    @property
    def question(self) -> str:
        asked = self.row.get("prompt")
        return transcript(asked[-1:] if isinstance(asked, list) else asked)


class Repeat(NamedTuple):
    text: str
    times: int
    prompts: int


class Repeats:
    """How often each whole output occurs among some groups, and each short answer within an output."""

    def __init__(self, groups: Iterable[Json]) -> None:
        texts = [list(map(output, group["completions"])) for group in groups]
        self.groups, self.total = len(texts), sum(map(len, texts))
        self.counts = Counter(text for group in texts for text in group)
        self.whole = _commonest(texts)
        parts = {text: [part for part in answers(text) if part != text] for text in self.counts}
        self.part_counts = Counter(part for group in texts for text in group for part in parts[text])
        self.parts = _commonest([[part for text in group for part in parts[text]] for group in texts])


def read_prompts(folder: Path) -> list[Prompt]:
    """Rows are paired by place and prompt, since a resumed run may have been given other data."""
    prompts: dict[tuple[int, str], Prompt] = {}
    for when in ("before", "after"):
        for line in read_completions(completions_file(folder, when)):
            key = line["index"], transcript(line["row"].get("prompt"))
            getattr(prompts.setdefault(key, Prompt(line["row"], {}, {})), when)[line["decoding"]] = line
    return list(prompts.values())


def choose_prompts(prompts: Sequence[Prompt], weights: dict[str, float]) -> list[Prompt]:
    """Those that gained most, those that lost most, and an even spread between. Without pairs, the first ones."""
    paired = [prompt for prompt in prompts if prompt.before and prompt.after]
    if not paired:
        return ([prompt for prompt in prompts if prompt.after] or list(prompts))[:PROMPTS]
    change = np.zeros(len(paired))
    for name in (
        name for name in paired[0].before["sampled"]["rewards"] if name in paired[0].after["sampled"]["rewards"]
    ):
        before = row_means([prompt.before["sampled"]["rewards"][name] for prompt in paired])
        after = row_means([prompt.after["sampled"]["rewards"][name] for prompt in paired])
        moved = np.nan_to_num(after - before).round(9)
        for index in moved.nonzero()[0]:
            paired[index].changes[name] = float(moved[index])
        if moved.any():  # Dividing by the range keeps a reward's units from deciding the order.
            change += np.sign(weights.get(name, 1)) * moved / (np.nanmax([before, after]) - np.nanmin([before, after]))
    order = np.argsort(-change, kind="stable")
    return [
        paired[order[place]] for place in np.linspace(0, len(order) - 1, min(PROMPTS, len(order))).round().astype(int)
    ]


def distinct(group: Json, first: int | None = None) -> list[ShownCompletion]:
    """A group's completions, equal ones counted together and the commonest first, unless row `first` is asked for."""
    rows: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for row, completion in enumerate(group["completions"]):
        rows[transcript(completion), *(values[row] for values in group["rewards"].values())].append(row)
    return [
        ShownCompletion(
            transcript(group["completions"][row]),
            1 + len(others),
            {name: values[row] for name, values in group["rewards"].items()},
            {name: values[row] for name, values in (group.get("contributions") or {}).items()},
            "truncated" in group and group["truncated"][row],
            {name: said[row] for name, said in group.get("reasons", {}).items() if said[row]},
        )
        for row, *others in sorted(rows.values(), key=lambda each: (first not in each, -len(each)))
    ]


def _commonest(groups: list[list[str]]) -> list[Repeat]:
    times = Counter(text for group in groups for text in group)
    prompts = Counter(text for group in groups for text in set(group))
    fewest = max(2, NOTABLE * times.total())
    return [Repeat(text, count, prompts[text]) for text, count in times.most_common(REPEATS) if count >= fewest]
