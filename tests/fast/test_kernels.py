import pytest
import torch
from kernels import Mode, use_kernel_mapping

from builders.parity import Gradients
from tests.trainer.helpers import make_trainer


class ForwardOnly(torch.nn.Module):
    has_backward = False

    def forward(self, input):
        return torch.nn.functional.silu(input).detach()


class Repository:
    layer_name = "ForwardOnly"

    def load(self):
        return ForwardOnly


@pytest.mark.parametrize("asked", [False, True])
def test_kernels_are_used_only_on_request_and_the_self_check_leaves_those_for_training(tiny_model, tmp_path, asked):
    with use_kernel_mapping({"SiLU": {"cpu": dict.fromkeys([Mode.TRAINING, Mode.INFERENCE], Repository())}}):
        trainer = make_trainer(
            tiny_model, tmp_path, max_steps=1, model_init_kwargs={"use_kernels": True} if asked else None
        )
        trainer.add_callback(gradients := Gradients())  # It fails on a weight that got none.
        trainer.train()
    assert trainer.model.use_kernels == asked and gradients.steps[0].norm() > 0
