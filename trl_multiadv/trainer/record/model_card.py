"""Give TRL's model card an example that runs, and a section on the estimator, rewards, targets and results."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...fast.support import transformer_of
from ...printable import printable
from ...targets.bounds import Target, Targets
from ...targets.summary import describe
from ..attach.adapter import TRL
from ..attach.libraries import Transformer
from ..objectives import OBJECTIVES
from ..setup import Setup
from .quick_start import quick_start

_NEXT_HEADING = "### Framework versions"
_EXAMPLE = re.compile(r"```python\n.*?```", re.DOTALL)
_LOCAL_BASE = "[None](https://huggingface.co/None)"


class ModelCard:
    def __init__(self, trl: TRL, setup: Setup) -> None:
        self._trl, self._setup = trl, setup
        self.results: Mapping[str, Any] = {}  # Without a recipe's, the last logged means serve.

    def extend(self, targets: Targets, ensured: Mapping[str, Any] | None) -> None:
        if self._trl.accelerator.is_main_process:
            path = Path(self._trl.args.output_dir) / "README.md"
            head, heading, tail = path.read_text(encoding="utf-8").partition(_NEXT_HEADING)
            model: Transformer = transformer_of(self._trl.unwrap(self._trl.model))
            base = Path(model.name_or_path).name
            head = head.replace(_LOCAL_BASE, plain(base) or "a local model")
            head = _EXAMPLE.sub(lambda _: quick_start(self._trl, self.results.get("settings", {})), head, count=1)
            section = self._section(targets) + (f"\n\n{plain(describe(ensured))}" if ensured else "")
            path.write_text(f"{head.rstrip()}\n\n{section}\n\n{heading}{tail}", encoding="utf-8")

    def _section(self, bounds: Targets) -> str:
        trl, setup = self._trl, self._setup
        method = f"{trl.loss_type} loss" if trl.loss_type in OBJECTIVES else f"{setup.estimator.name} estimator"
        method += " on recorded rollouts" if setup.options.recorded_rollouts else ""
        weights, targets = [], []
        judged: Mapping[str, Mapping[str, float]] = self.results.get("targets", {})
        for column, (name, weight) in enumerate(
            zip(setup.names, setup.base_weights(trl.reward_weights).tolist(), strict=True)
        ):
            mean = judged.get(name, {}).get("mean")
            target = Target.of(judged[name]) if name in judged else bounds.get(name)
            fixed = f"{weight:g}, scheduled" if column in setup.schedules else f"{weight:g}"
            verdict = "" if target is None or mean is None else ": met" if target.gap(mean) <= 0 else ": missed"
            weights.append("set by its target" if target else fixed)
            targets.append(f"{target or ''}{verdict}")
        columns = {"reward": list(map(plain, setup.names)), "weight": weights}
        columns |= ({"target": targets} if setup.needs else {}) | self._results()
        rows = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
        lines = [
            "### Rewards and results\n",
            f"Trained for {trl.state.global_step} steps with trl-multiadv, by the {plain(method)}.\n",
            *(f"| {' | '.join(row)} |" for row in rows),
        ]
        if held_out := self.results.get("held_out"):
            sample = "{prompts} held-out prompts × {generations} completions at temperature {temperature:g}"
            lines.append(f"\nThese are means over {sample.format(**held_out)}, with 95% intervals.")
        return "\n".join(lines)

    def _held_out(self, when: str, name: str) -> Mapping[str, Any]:
        figures: Mapping[str, Mapping[str, Any]] = self.results.get(when, {})
        return figures.get(name, {})

    def _results(self) -> dict[str, list[str]]:
        names = self._setup.names
        if self.results.get("held_out"):
            return {when: [_figure(**self._held_out(when, name)) for name in names] for when in ("before", "after")}
        logged = {key: value for entry in self._trl.state.log_history for key, value in entry.items()}
        columns = {
            heading: [_figure(logged.get(f"{prefix}rewards/{name}/mean")) for name in names]
            for heading, prefix in (("last training mean", ""), ("last evaluation mean", "eval_"))
        }
        return {heading: cells for heading, cells in columns.items() if any(cells)}


def _figure(mean: float | None = None, low: float | None = None, high: float | None = None, **_: object) -> str:
    return "" if mean is None else f"{mean:.3f}" + ("" if low is None else f" ({low:.3f} to {high:.3f})")


def plain(text: str) -> str:
    """Keep a name from being read as Markdown or HTML. An underscore within a word is neither."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", printable(text))
