import gc
import weakref
from contextlib import nullcontext
from functools import cache
from unittest.mock import MagicMock, Mock

import pytest
import torch

from builders.parity import ARCHITECTURES, PROMPTS, FastTrainer, build_model, build_trainer
from tests.fast.setups import adapted, fallbacks
from tests.fast.tape import Tape, taped
from trl_multiadv.fast import decoding, graphs
from trl_multiadv.fast.decoding import decoder_for
from trl_multiadv.fast.graphs import CudaGraphs
from trl_multiadv.fast.linears import lean_linears
from trl_multiadv.fast.step import Step
from trl_multiadv.trainer.speed.cuda_graphs import GraphChoice

IDS = torch.tensor([[3, 4, 5, 6, 7, 8, 9], [0, 0, 0, 0, 5, 4, 3], [0] * 6 + [7]])[[0, 1, 0, 2, 0, 1]]
ROWS = [prompt for prompt in PROMPTS for _ in range(3)]
STEPS = 15


@pytest.fixture
def calls(monkeypatch):
    """The rows of each step that went through the model's Python. The cache grows every 5 steps."""
    rows, call = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda step: rows.append(len(step.tokens)) or call(step))
    monkeypatch.setattr(decoding, "COSTLY_GROWTH", 5)
    return rows


@torch.no_grad()
def decode(model, way, copying=True, ids=IDS):
    """The logits of all steps, and those of a plain pass. A row finishes before steps 2, 3 and 7."""
    torch.manual_seed(0)
    whole = torch.cat([ids, torch.randint(3, 12, (len(ids), STEPS))], dim=1).to(model.device)
    mask, width = (whole > 0).long(), ids.size(1)
    plain = model(whole, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits[:, width:]
    live, actual, expected = torch.arange(len(ids), device=model.device), [], []
    with lean_linears(model), decoder_for(model, whole[:, :width], mask[:, :width], STEPS, copying, way) as decoder:
        for step in range(STEPS):
            if step in (2, 3, 7):
                decoder.keep(going := live != live[2])
                live = live[going]
            decoder.step(whole[live, width + step])
            actual.append(decoder.logits.clone())
            expected.append(plain[live, step])
    return torch.cat(actual), torch.cat(expected)


def assert_right(logits):
    torch.testing.assert_close(*logits, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("copying", [False, True])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_one_recorded_step_serves_until_the_cache_grows(kind, copying, calls):
    """A read back to the host would stop the replay, and so add calls."""
    assert_right(decode(adapted(kind), taped, copying))
    assert calls == [6, 4, 3]


@pytest.mark.parametrize(("dtype", "autocast"), [(torch.bfloat16, False), (torch.float32, True)])
def test_a_replay_in_half_precision_has_the_same_bits(dtype, autocast, calls):
    model, eager = adapted("qwen2", dtype), lambda step: iter(step, None)
    with torch.autocast("cpu", enabled=autocast):
        replayed, called = (decode(model, way)[0] for way in (taped, eager))
    assert torch.equal(replayed, called)
    assert len(calls) == 3 + STEPS


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        (lambda x: x * x.max().item(), "reads a value back"),
        (lambda x: x if x.sum() > 0 else -x, "reads a value back"),
        (lambda x: x * x.flatten().tolist()[0], "reads a value back"),
        (lambda x: x * float(x.numpy().max()), "reads a value back"),
        (lambda x: x * len(x[x > 0]), "reads a value back"),
        (lambda x: x * len(torch.where(x > 0)[0]), "reads a value back"),
        (lambda x: x * torch.tensor([2.0]), "between devices"),
        (lambda x: x * len(x.narrow(0, x.argmin(), 1)), "reads a value back"),
        (lambda x: x * x.to("meta").ndim, "between devices"),
        (lambda x: x[x.topk(2).indices], None),
    ],
)
@torch.inference_mode()
def test_what_a_replay_would_get_wrong_is_noticed(change, obstacle):
    record, values = Tape(torch.device("cpu")), torch.tensor([1.0, -2.0, 3.0])
    with record.watching():
        result = change(values)
    assert torch.equal(result, change(values))
    if obstacle:
        assert obstacle in record.obstacle
    else:
        values.neg_()
        record.replay()
        assert (record.obstacle, result.tolist()) == (None, [2.0, -1.0])


def reading(model):
    mlp = model.model.layers[0].mlp
    mlp.forward = lambda states, forward=mlp.forward: forward(states) * bool(states.isfinite().all())
    return model


def test_a_model_that_reads_back_is_called_at_every_step(calls):
    assert_right(decode(reading(adapted()), taped))
    assert len(calls) == STEPS


@torch.no_grad()
def test_the_cache_is_freed_when_it_grows_and_at_the_end(calls):
    gc.disable()
    try:
        with decoder_for(adapted(), IDS, IDS > 0, STEPS, True, taped) as decoder:
            first = weakref.ref(decoder._stores[0][1].keys)
            for _ in range(7):
                decoder.step(IDS[:, -1])
            last = weakref.ref(decoder._stores[0][1].keys)
            assert first() is None and last() is not None
        del decoder
        assert last() is None
    finally:
        gc.enable()


def generate(folder, model=None, times=1, **settings):
    options = {"max_completion_length": 21, "generation_kwargs": {"min_new_tokens": 21}}
    trainer = build_trainer(FastTrainer, folder, model, {"lora_dropout": 0.1}, **options)
    vars(trainer.args).update(settings)
    return [trainer._generate(ROWS)[1] for _ in range(times)]


def test_graphs_sample_the_same_and_a_users_hook_is_still_called(tmp_path, calls, monkeypatch):
    expected = generate(tmp_path)
    monkeypatch.setattr(GraphChoice, "_available", lambda self: taped)
    calls.clear()
    assert generate(tmp_path) == expected
    assert calls == [3] + [12] * 4  # The self-check, and one for each size of the cache.
    model = build_model()
    model.model.norm.register_forward_hook(lambda *_: None)
    assert generate(tmp_path, model) == expected
    assert calls[5:] == [3] + [12] * 20


def test_asking_for_graphs_without_cuda_gets_one_line(tmp_path, caplog):
    assert generate(tmp_path, times=2, use_cuda_graphs=True) == generate(tmp_path, times=2)
    assert fallbacks(caplog) == ["Decoding without CUDA graphs: the model is on the cpu device."]


def test_the_self_check_covers_the_replayed_step(tmp_path, calls, caplog, monkeypatch):
    expected = generate(tmp_path)
    monkeypatch.setattr(Tape, "replay", lambda self: None)
    monkeypatch.setattr(GraphChoice, "_available", lambda self: taped if self._trusted else None)
    calls.clear()
    assert generate(tmp_path, use_cuda_graphs=True) == expected
    assert calls == [3, 3, 3, 2] + [12] * 20
    assert "without CUDA graphs: with captured steps, the fast log-probabilities differ" in fallbacks(caplog)[-1]


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for `torch.cuda`, where every capture fails."""
    cuda = MagicMock(device=nullcontext, stream=nullcontext)
    cuda.CUDAGraph().capture_begin.side_effect = RuntimeError("CUDA error:\nnot permitted")
    monkeypatch.setattr(graphs, "torch", Mock(wraps=torch, cuda=cuda))
    monkeypatch.setattr(graphs, "capturer", cache(graphs._Capturer))
    return cuda


def test_a_captured_step_is_replayed_in_one_pool_until_the_cache_grows(cuda, calls, monkeypatch):
    """The stand-in's capture is a record, with the step's effects undone."""
    graph, call, records = cuda.CUDAGraph(), Step.__call__, []

    def captured(step):
        state = [step.positions, *(each for layout in step.layouts.values() for each in (layout._now, layout._next))]
        before = [each.clone() for each in state]
        records.append(Tape(step.tokens.device))
        with records[-1].watching():
            logits = call(step)
        torch._foreach_copy_(state, before)
        return logits

    graph.capture_begin.side_effect = lambda **_: monkeypatch.setattr(Step, "__call__", captured)
    graph.capture_end.side_effect = lambda: monkeypatch.setattr(Step, "__call__", call)
    graph.replay.side_effect = lambda: records[-1].replay()
    assert_right(decode(adapted("gemma3_text"), CudaGraphs(pytest.fail)))
    assert (calls, graph.replay.call_count) == ([6, 6, 4, 4, 3, 3], STEPS - 3)
    assert [each.kwargs["pool"] for each in graph.capture_begin.call_args_list] == [None, graph.pool(), graph.pool()]


def test_a_failed_capture_is_reported_once_and_loses_no_step(cuda, calls):
    assert_right(decode(adapted(), CudaGraphs((reasons := []).append)))
    assert reasons == ["the capture failed (RuntimeError: CUDA error: not permitted)"]
    generator = cuda.default_generators[0]
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())


def test_no_capture_is_tried_on_a_model_that_reads_back(cuda, calls):
    assert_right(decode(reading(adapted()), CudaGraphs((reasons := []).append)))
    assert [reason.split(" (")[0] for reason in reasons] == ["the model reads a value back in each step"]
    cuda.CUDAGraph().capture_begin.assert_not_called()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_cuda_graphs_give_the_models_logits(kind, calls):
    assert_right(decode(adapted(kind).cuda(), captured := CudaGraphs(print)))
    assert (captured.failure, calls) == (None, [6, 6, 4, 4, 3, 3])


@pytest.mark.gpu
@pytest.mark.parametrize("lora", [None, {}, {"lora_dropout": 0.1}], ids=str)
def test_cuda_graphs_resume_exactly(tmp_path, caplog, lora, monkeypatch):
    replays, replay_graph = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(1) or replay_graph(graph))
    options = {"use_cpu": False, "bf16": True, "max_steps": 2, "save_strategy": "steps", "save_steps": 1}
    samples = []

    def reward(completions, **_):
        samples.append(completions)
        return [float(len(text)) for text in completions]

    for checkpoint in (None, str(tmp_path / "checkpoint-1")):
        trainer = build_trainer(FastTrainer, tmp_path, lora=lora, reward=reward, max_completion_length=40, **options)
        trainer.args.use_cuda_graphs = True
        trainer.train(checkpoint)
        assert not trainer._fast.reasons
    assert samples[0] != samples[1] == samples[2]
    assert len(replays) > 10


@pytest.mark.gpu
@torch.no_grad()
def test_cuda_graphs_leave_the_caches_memory_free(calls):
    model, captured, used = adapted().cuda(), CudaGraphs(print), []
    for width in (2, 2, 2000):
        ids = torch.randint(3, 12, (64, width), device="cuda")
        with decoder_for(model, ids, ids > 0, 4, True, captured) as decoder:
            for _ in range(4):
                decoder.step(ids[:, 0])
            cache = sum(store.keys.nbytes + store.values.nbytes for _, store in decoder._stores)
            during = torch.cuda.memory_allocated()
        del decoder
        used.append(during - torch.cuda.memory_allocated())
    assert captured.failure is None
    assert used[-1] >= cache > 2**24


@pytest.mark.gpu
def test_sampling_goes_on_after_a_capture_that_cuda_breaks_off(calls):
    """It is the last to capture, since older releases of PyTorch do not recover the allocator's state."""
    model = adapted().cuda()
    model.model.norm.register_forward_hook(lambda *_: torch.cuda.synchronize())
    assert_right(decode(model, CudaGraphs((reasons := []).append)))
    assert len(reasons) == 1 and "the capture failed" in reasons[0]
    assert decoding.draw(torch.tensor([[-torch.inf, 0.0]], device="cuda")).tolist() == [1]
