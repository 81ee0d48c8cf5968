"""The trained weights of a model on disk: the ends of a frontier, or a warm start. Memory holds one model."""

from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor

from ...runs import checkpoints
from ...targets.blend import Mix
from ..attach.adapter import ModelView
from ..attach.vllm_engine import expire_weights


class Snapshots:
    """Every rank must make each call."""

    def __init__(self, trl: ModelView, folder: Path) -> None:
        self._trl, self.folder = trl, folder

    def save(self, name: str) -> None:
        save_trained(self._trl.accelerator, self._trl.model, self.folder / f"{name}.pt")

    @torch.no_grad()
    def load(self, mix: Mix) -> None:
        """Adapters are blended factor by factor, which keeps their rank."""
        parts = [(share, checkpoints.read_weights(self.folder / f"{name}.pt")) for name, share in mix.items()]
        for key, weight in _trained(self._trl.accelerator, self._trl.model).items():
            whole = torch.as_tensor(sum(share * weights[key].float() for share, weights in parts)).to(weight.device)
            sharded = isinstance(weight, DTensor) and distribute_tensor(whole, weight.device_mesh, weight.placements)
            weight.copy_(whole if sharded is False else sharded)
        expire_weights(self._trl)


@torch.no_grad()
def save_trained(accelerator: Accelerator, model: nn.Module, path: Path) -> None:
    weights: dict[str, torch.Tensor] = {}
    for key, weight in _trained(accelerator, model).items():
        whole = weight.full_tensor() if isinstance(weight, DTensor) else weight.data
        weights |= {key: whole.cpu()} if accelerator.is_main_process else {}
    if accelerator.is_main_process:
        checkpoints.write_weights(path, weights)
    accelerator.wait_for_everyone()


def _trained(accelerator: Accelerator, model: nn.Module) -> dict[str, nn.Parameter]:
    for module in model.modules():
        if reshard := getattr(module, "reshard", None):  # After a forward pass, FSDP2 shows copies of some weights.
            reshard()
    unwrapped: nn.Module = accelerator.unwrap_model(model)
    return {key: each for key, each in unwrapped.named_parameters() if each.requires_grad}
