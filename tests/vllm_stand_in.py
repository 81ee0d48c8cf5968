"""TRL's client with what a colocated vLLM 0.32 does to the process around it. `make test-vllm` runs the real one."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as distributed
from accelerate.utils import set_seed
from trl.generation.vllm_generation import VLLMGeneration
from trl.trainer import grpo_trainer

HAS_CANDIDATES = "return_sampling_mask" in VLLMGeneration.__init__.__code__.co_varnames


class Colocated:
    def __init__(self, **options):
        self.__dict__.update(options, requests=[], stale=0, running=True)
        self.generation_kwargs = options["generation_kwargs"] or {}
        self.llm = SimpleNamespace(llm_engine=SimpleNamespace(engine_core=self))
        self.sync_weights()
        set_seed(0)

    def _weights(self):
        return torch.cat([parameter.detach().flatten() for parameter in self.model.parameters()])

    def sync_weights(self):
        self.copy = self._weights()

    def shutdown(self):
        self.running = False

    def generate(self, prompts, **_):
        request = {name: self.generation_kwargs.get(name, getattr(self, name)) for name in ("temperature", "top_k")}
        if self.requests and self.requests[0]["top_k"] and not all(request.values()):
            raise ValueError("sampling distribution replay requires temperature > 0 and top_k > 0")
        self.requests.append(request)
        self.stale += not torch.equal(self.copy, self._weights())
        greedy = request["temperature"] == 0 or request["top_k"] == 1
        self.ids = torch.full((len(prompts), 4), 3) if greedy else torch.randint(3, 100, (len(prompts), 4))
        return (prompts, self.ids.tolist(), [[[-4.6]] * 4] * len(prompts), None, *[None] * HAS_CANDIDATES)


class WithGroups(Colocated):
    """Also makes and destroys process groups, as the engine does."""

    def __init__(self, **options):
        super().__init__(**options)
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        if not distributed.is_initialized():
            start_group()
        self.group = distributed.new_group([0])

    def shutdown(self):
        distributed.destroy_process_group(self.group)
        distributed.destroy_process_group()
        super().shutdown()


def start_group():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)


@pytest.fixture
def colocated(request, monkeypatch):
    """The engines that the test starts. Only one may run at a time."""
    made, kind = [], getattr(request, "param", Colocated)

    def start(**options):
        assert not any(engine.running for engine in made), "The last engine still holds the GPU."
        made.append(kind(**options))
        return made[-1]

    monkeypatch.setattr(grpo_trainer, "VLLMGeneration", start)
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        yield made
    if distributed.is_initialized():
        distributed.destroy_process_group()
