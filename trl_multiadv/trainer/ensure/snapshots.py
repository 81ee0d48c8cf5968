"""The two ends of a frontier on disk, so that memory holds one model however many blends are tried."""

from pathlib import Path

import torch
from accelerate.utils import broadcast
from torch import nn

from ...runs import checkpoints
from ...targets.blend import Mix
from ..attach.adapter import ModelView
from ..attach.vllm_engine import expire_weights


class Snapshots:
    """Only the main process touches the files. Every rank must make each call."""

    def __init__(self, trl: ModelView, folder: Path) -> None:
        self._trl, self.folder, self._is_main = trl, folder, trl.accelerator.is_main_process

    def save(self, name: str) -> None:
        if self._is_main:
            checkpoints.write_weights(self._path(name), {key: each.data for key, each in self._parameters().items()})

    @torch.no_grad()
    def load(self, mix: Mix) -> None:
        """Adapters are blended factor by factor, which keeps their rank."""
        parts = [(share, checkpoints.read_weights(self._path(name))) for name, share in mix.items() if self._is_main]
        for key, parameter in self._parameters().items():
            if parts:
                parameter.copy_(torch.as_tensor(sum(share * weights[key].float() for share, weights in parts)))
            parameter.copy_(broadcast(parameter.data))
        expire_weights(self._trl)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.pt"

    def _parameters(self) -> dict[str, nn.Parameter]:
        return {key: each for key, each in self._trl.unwrap(self._trl.model).named_parameters() if each.requires_grad}
