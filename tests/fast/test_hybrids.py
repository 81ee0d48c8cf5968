"""Recurrent layers, indexed attention and attention sinks share prompts too."""

import pytest
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5
from trl import GRPOTrainer

from builders.parity import HYBRIDS, OTHERS, FastTrainer, build_model, build_trainer
from tests.fast.setups import assert_same_training, fallbacks, train_both
from trl_multiadv.fast.attention import inspect_attention
from trl_multiadv.fast.decoding import Decoder
from trl_multiadv.fast.recurrent import TAKES_STATE

LORA = {"lora": {"target_modules": r".*\.(in_proj\w*|[qv]_proj)"}, "gradient_checkpointing": True}


def states_taken(model):
    return {getattr(module, TAKES_STATE) for module in model.modules() if hasattr(module, TAKES_STATE)}


@pytest.mark.parametrize("kind", [*HYBRIDS, *OTHERS])
@pytest.mark.parametrize("options", [LORA, pytest.param({"beta": 0.1}, marks=pytest.mark.long)], ids=["lora", "full"])
def test_the_gradient_is_trls_from_fewer_tokens(tmp_path, caplog, kind, options):
    stock, fast = train_both(tmp_path, kind, **options)
    assert_same_training(stock, fast)
    assert fallbacks(caplog) == [] and sum(fast.tokens) < 0.5 * sum(stock.tokens)
    assert states_taken(fast.model) == {"gpt_oss": set(), "qwen4_text": {True, False}}.get(kind, {True})


def test_a_layer_whose_state_has_no_gradient_runs_on_whole_rows(tmp_path, caplog, monkeypatch):
    kernel = modeling_qwen3_5.torch_chunk_gated_delta_rule

    def forgetful(*args, **kwargs):
        output, state = kernel(*args, **kwargs)
        return output, state if state is None else state.detach()

    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", forgetful)
    stock, fast = train_both(tmp_path, "qwen3_5_text")
    assert_same_training(stock, fast)
    assert (states_taken(fast.model), fallbacks(caplog)) == ({False}, [])


@pytest.mark.parametrize("kind", [*HYBRIDS, "gpt_oss"])
@torch.no_grad()
def test_decoding_follows_the_model_as_rows_finish_and_the_cache_grows(kind):
    inspect_attention(model := build_model(kind).eval())
    rows = [[3, 4, 5, 6, 7, 8], [9], [3, 4, 5, 6, 7, 8], [5, 5, 4]]
    ids = torch.tensor([[0] * (6 - len(row)) + row for row in rows])
    decoder = Decoder(model, ids, ids > 0)
    for step in range(36):
        if step in (2, 33):
            decoder.keep(torch.arange(len(rows)) > 0)
            rows = rows[1:]
        rows = [[*row, 3 + (step + at) % 9] for at, row in enumerate(rows)]
        decoder.step(torch.tensor([row[-1] for row in rows]))
    expected = torch.cat([model(torch.tensor([row])).logits[:, -1] for row in rows])
    torch.testing.assert_close(decoder.logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", HYBRIDS)
def test_the_trainer_decodes_what_trl_does(tmp_path, caplog, kind):
    rows, options = [{"prompt": prompt} for prompt in ["abcdefg"] * 4 + ["i"] * 4], {"top_k": 1}
    trainers = [build_trainer(cls, tmp_path, build_model(kind), **options) for cls in (GRPOTrainer, FastTrainer)]
    stock, fast = (each._generate_and_score_completions(rows)["completion_ids"].tolist() for each in trainers)
    assert (fast, fallbacks(caplog), trainers[1]._fast.verdicts["generation"]) == (stock, [], None)
