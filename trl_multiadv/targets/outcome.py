"""What `ensure_targets` did, as results.json holds it."""

from typing import Any

from .bounds import KL, Targets
from .plan import Plan


def outcome_of(plan: Plan, targets: Targets) -> dict[str, Any] | None:
    progress = plan.progress
    if (chosen := progress.chosen) is None:
        return None
    figures, trained = chosen.verdict.figures, progress.verdicts.get(str(progress.own_steps), chosen.verdict).figures
    missed = list(chosen.verdict.misses(targets))
    return {
        "met": not missed,
        "how": plan.how(targets),
        "extra_steps": progress.steps - progress.own_steps,
        "missed": missed,
        "snapshots": chosen.mix,
        "validation": {name: figures[name].mean for name in targets if name in figures},
        "cost": {
            name: figure.mean - trained[name].mean
            for name, figure in figures.items()
            if name in trained and name not in (*targets, KL)
        },
    }
