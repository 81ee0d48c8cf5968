import pytest
import torch
import torch.nn.functional as F

from trl_multiadv.fast import attention, packing
from trl_multiadv.fast.attention import Kernel, additive


def by_definition(query, key, value, visible, cap=None):
    key, value = (states.repeat_interleave(query.size(1) // key.size(1), dim=1) for states in (key, value))
    scores = query @ key.mT * 0.5
    scores = scores if cap is None else torch.tanh(scores / cap) * cap
    return scores.masked_fill(~visible, -torch.inf).softmax(-1) @ value


def states(tokens):
    torch.manual_seed(0)
    return [torch.randn(1, heads, tokens, 4, dtype=torch.float64, requires_grad=True) for heads in (4, 2, 2)]


def assert_same_with_gradients(actual, expected, inputs):
    direction = torch.randn_like(expected)
    results = ((output, *torch.autograd.grad(output, inputs, direction)) for output in (actual, expected))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("causal", [True, False])
def test_capped_attention_keeps_no_scores_for_the_backward_pass(causal, monkeypatch):
    monkeypatch.setattr(attention, "CAPPED_QUERIES", 24)
    inputs, visible, saved = states(100), torch.ones(1, 1, 100, 100, dtype=torch.bool).tril(), []
    visible = visible if causal else visible.triu(-9)
    mask = None if causal else additive(visible, inputs[0])
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.numel()) or each, lambda each: each):
        output = Kernel(0.5, 0.0, None, 0.7)(*inputs, mask, causal)
    assert max(saved) == inputs[0].numel()
    assert_same_with_gradients(output, by_definition(*inputs, visible, cap=0.7), inputs)


def test_off_the_cpu_the_kernel_gets_a_key_head_for_each_query_head(monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda query, key, *_, **kw: (key.size(1), kw["enable_gqa"]))
    inputs = [each.to("meta") for each in states(3)]
    assert Kernel(0.5, 0.0, None, None)(*inputs, None, causal=True) == (4, False)


@pytest.mark.parametrize("window", [None, 6])
def test_uneven_rows_attend_in_blocks_with_little_padding(window, monkeypatch):
    monkeypatch.setattr(packing, "FREE_PADDING", 4)
    # Each row's prompt, the prompt's length, and its own.
    rows = [
        (1, 30, 2),
        (2, 3, 40),
        (1, 30, 5),
        (2, 3, 4),
        (3, 28, 3),
        (3, 28, 4),
        (4, 9, 1),
        (5, 0, 2),
        (6, 9, 2),
        (6, 9, 1),
    ]
    ids = torch.tensor([[0] * (30 - stem) + [name] * stem + [9] * own + [0] * (40 - own) for name, stem, own in rows])
    packed = packing.Packing(ids, ids > 0, ids, 30)
    inputs, visible = states(packed.ids.size(1)), torch.zeros(2 * [packed.ids.size(1)], dtype=torch.bool)
    for places, (_, stem, own) in zip(packed.rows, rows, strict=True):
        places = places[-stem - own :]
        visible[places[:, None], places] = (
            torch.ones(2 * [len(places)], dtype=torch.bool).tril().triu(1 - (window or 99))
        )
    output = packed.attend(*inputs, Kernel(0.5, 0.0, window, None)).transpose(1, 2)
    assert_same_with_gradients(output, by_definition(*inputs, visible), inputs)
    assert sum(block.queries.numel() for block in packed._blocks) < 1.2 * packed.ids.size(1)
