"""The losses. Those that TRL lacks are not clipped policy gradients, so they share none of its loss code."""

from .pacs import Pacs
from .rover import Rover

OBJECTIVES: dict[str, type[Pacs | Rover]] = {"pacs": Pacs, "rover": Rover}
"""By `loss_type`. Each has a target of its own, in place of an estimator's advantage."""
