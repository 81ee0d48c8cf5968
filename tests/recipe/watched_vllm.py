"""The command line, with vLLM in float32 so that it can be compared exactly, and a count of the models left over."""

import sys
import weakref
from functools import partial

import torch
from accelerate.utils import gather_object
from trl.generation import vllm_generation
from trl.trainer import grpo_trainer
from vllm.model_executor.layers import utils

from trl_multiadv.cli import main

models = weakref.WeakSet()


def use_plain_linears():
    """On most CPUs vLLM packs each layer's weights once and drops them, after which it can take no new ones."""
    utils.dispatch_cpu_unquantized_gemm = lambda layer, **_: setattr(layer, "cpu_linear", torch.nn.functional.linear)


class Agreeing(vllm_generation.LLM):
    """Stops if two ranks of the engine sample different tokens."""

    def generate(self, *args, **kwargs):
        outputs = super().generate(*args, **kwargs)
        tokens = [list(each.outputs[0].token_ids) for each in outputs]
        assert all(other == tokens for other in gather_object([tokens])), "The ranks have sampled different tokens."
        return outputs


def start(**options):
    print(f"Models left from earlier runs: {len(models)}.")
    client = vllm_generation.VLLMGeneration(**options)
    models.update([options["model"], client.llm.llm_engine.model_executor.driver_worker.model_runner.model])
    return client


if __name__ == "__main__":
    use_plain_linears()
    vllm_generation.LLM = partial(Agreeing, dtype="float32")
    grpo_trainer.VLLMGeneration = start
    sys.exit(main())
