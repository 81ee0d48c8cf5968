"""Decide whether decoding steps are CUDA graphs, and say once why graphs that were asked for are not used."""

import logging
from collections.abc import Callable

from transformers import PreTrainedModel

from ...fast.graphs import CudaGraphs, Repeat
from ...fast.support import hook_obstacle
from ..attach.adapter import RunView

logger = logging.getLogger(__name__)


class GraphChoice:
    def __init__(self, trl: RunView, reasons: set[str]) -> None:
        self._trl, self._reasons = trl, reasons
        self._graphs, self._trusted = CudaGraphs(self._report), True

    def check(self, failure_with: Callable[[Repeat | None], str | None]) -> str | None:
        """Run the decoder's self-check, with any graphs. Returns why it fails even without them, if it does."""
        repeat = self._available()
        failure = failure_with(repeat)
        if failure is None or repeat is None:
            return failure
        self._trusted = False
        if (own := failure_with(None)) is None:
            self._report(f"with captured steps, {failure}")
        return own

    def choose(self, model: PreTrainedModel) -> Repeat | None:
        if obstacle := hook_obstacle(model):
            self._report(obstacle)
            return None
        return self._available()

    def _available(self) -> Repeat | None:
        device = self._trl.device.type
        if not self._trusted or self._graphs.failure:
            return None
        if self._wants_graphs and device == "cuda":
            return self._graphs
        self._report(f"the model is on the {device} device")
        return None

    @property
    def _wants_graphs(self) -> bool:
        return getattr(self._trl.args, "use_cuda_graphs", False)

    def _report(self, reason: str) -> None:
        if self._wants_graphs and reason not in self._reasons:
            self._reasons.add(reason)
            logger.warning("Decoding without CUDA graphs: %s.", reason)
