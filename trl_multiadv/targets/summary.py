"""The `ensured` entry of results.json in words, for the summary, the report and the model card."""

from collections.abc import Mapping
from typing import Any

HOW_TO_ENSURE = "With `ensure_targets: true`, a run goes on until a model meets its targets, or says that none does."
_HOW = {
    "trained": "the model as it was trained",
    "snapshot": "an earlier snapshot ({})",
    "more_steps": "the model after further steps at a tighter aim",
    "cautious_run": "a more cautious model, trained again from the start",
    "blend": "a blend of weights ({})",
    "closest": "the one that came closest ({})",
}


def describe(ensured: Mapping[str, Any]) -> str:
    mix, steps = ensured["snapshots"], ensured["extra_steps"]
    names = {name: "the starting model" if name == "start" else f"step {name}" for name in mix}
    parts = " and ".join(f"{share:.0%} of " * (len(mix) > 1) + names[name] for name, share in mix.items())
    means = ", ".join(f"{name} {mean:.3g}" for name, mean in ensured["validation"].items())
    text = "The targets are met" if ensured["met"] else "No model was found that meets the targets"
    text += f" on the validation prompts, with a margin for their noise. This is {_HOW[ensured['how']].format(parts)}"
    text += f", which scores {means or 'nothing'} there. It took {steps or 'no'} further step{'s' * (steps != 1)}"
    costs = ", ".join(f"{name} by {change:+.3g}" for name, change in ensured["cost"].items() if change)
    text += f", and changed {costs}." if costs else "."
    remedy = (
        f" Loosen the target on {' or '.join(ensured['missed'])}, or raise ensure_targets_steps or validation_size."
    )
    return text if ensured["met"] else text + remedy
