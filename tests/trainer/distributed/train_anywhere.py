"""recipes/train.py, with Accelerate told to shard over CPU processes where there is no GPU."""

import os
import sys
from importlib import import_module

import torch
import transformers.training_args
from accelerate import DistributedType, PartialState

from trl_multiadv import MultiAdvTrainer
from trl_multiadv.cli import main


def shard_on_cpus():
    if not torch.cuda.is_available():
        os.environ["DS_ACCELERATOR"] = "cpu"
        os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"  # Otherwise DDP is given a GPU's index.
        transformers.training_args.is_torch_bf16_gpu_available = lambda: True
        PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_GPU)
        PartialState.set_device = lambda self: setattr(self, "device", torch.device("cpu"))
        if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
            # This operator serves inference, and takes minutes to compile.
            import_module("deepspeed.comm.torch").build_shm_op = lambda: None


def spoilt_loss(self, *args, compute=MultiAdvTrainer.compute_loss, **kwargs):
    """NaN on one rank, in the step that SPOIL_STEP names."""
    spoils = os.environ.get("SPOIL_STEP") == str(self.state.global_step) and self.args.process_index == 1
    return compute(self, *args, **kwargs) * (torch.nan if spoils else 1)


if __name__ == "__main__":
    MultiAdvTrainer.compute_loss = spoilt_loss
    shard_on_cpus()
    sys.exit(main(["train", *sys.argv[1:], "--use_cpu", "false"]))
