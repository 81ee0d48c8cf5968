"""What became of the targets, in words for the summary, the report and the model card."""

from collections.abc import Mapping
from typing import Any

HOW_TO_ENSURE = "With `ensure_targets: true`, a run goes on until a model meets its targets, or says that none does."
# Stored runs have the last three.
_HOW = {
    "trained": "the model as it was trained",
    "snapshot": "an earlier one ({})",
    "more_steps": "the model after further steps at a tighter aim",
    "cautious_run": "a more cautious model, trained again from the start",
    "blend": "a blend of weights ({})",
    "closest": "the one that came closest ({})",
}


def describe(ensured: Mapping[str, Any]) -> str:
    """`ensured` is that entry of results.json."""
    mix: Mapping[str, float] = ensured["snapshots"]
    validation: Mapping[str, float] = ensured["validation"]
    cost: Mapping[str, float] = ensured["cost"]
    steps: int = ensured["extra_steps"]
    names = {name: "the starting model" if name == "start" else f"step {name}" for name in mix}
    parts = " and ".join(f"{share:.0%} of " * (len(mix) > 1) + names[name] for name, share in mix.items())
    means = ", ".join(f"{name} {mean:.3g}" for name, mean in validation.items())
    text = "The targets are met" if ensured["met"] else "The targets were not shown to be met"
    if means:
        text += (
            f" on the validation prompts, with a margin for their noise. This is {_HOW[ensured['how']].format(parts)}"
        )
        text += f", which scores {means} there. It took {steps or 'no'} further step{'s' * (steps != 1)}"
    costs = ", ".join(f"{name} by {change:+.3g}" for name, change in cost.items() if change)
    return f"{text}{costs and ', and changed '}{costs}. {ensured.get('remedy', '')}".strip()


def all_met(results: Mapping[str, Any]) -> bool:
    """Whether neither the validation prompts nor the held-out ones leave a target of results.json missed."""
    targets: Mapping[str, Mapping[str, object]] = results.get("targets", {})
    ensured: Mapping[str, bool] = results.get("ensured", {})
    return all(each["met"] is not False for each in targets.values()) and ensured.get("met", True)
