import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from trl_multiadv.fast import onednn

pytestmark = pytest.mark.skipif(not onednn.suits(torch.empty(onednn.SMALL)), reason="needs oneDNN on x86")


@pytest.fixture(autouse=True)
def with_avx512(monkeypatch):
    monkeypatch.setattr(onednn, "AVX512", True)


class Products(TorchDispatchMode):
    """Records the rows of each of oneDNN's products."""

    def __init__(self):
        super().__init__()
        self.rows = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if "linear_pointwise" in str(operator):
            self.rows.append(args[0].shape[:-1].numel())
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("shape", [(1,), (37,), (8, 1), (3, 45), (1, 256)], ids=str)
@pytest.mark.parametrize("trainable", [(), ("weight",), ("bias",)], ids=str)
def test_outputs_and_gradients_are_pytorchs_after_adding_in_place(shape, trainable):
    layer = {"weight": torch.randn(70, 33), "bias": torch.randn(70)}
    leaves = [inputs := torch.randn(*shape, 33, requires_grad=True), *(layer[k].requires_grad_() for k in trainable)]

    def results(linear):
        output = linear(inputs, **layer).add_(1)
        return output, *torch.autograd.grad(output.square().sum(), leaves)

    with Products() as products:
        ours = results(onednn.linear)
    torch.testing.assert_close(ours, results(F.linear), rtol=1e-4, atol=1e-2)
    assert len(products.rows) == (0 if trainable else 2)


@pytest.mark.parametrize("rows", [1, 8, 19, 300])
@torch.inference_mode()
def test_prepacked_weights_serve_any_number_of_rows(rows):
    weight, bias, inputs = torch.randn(70, 33), torch.randn(70), torch.randn(rows, 2, 33)[:, :1]
    torch.testing.assert_close(onednn.prepacked(weight, bias)(inputs), F.linear(inputs, weight, bias))


@torch.no_grad()
def test_batches_of_every_size_compile_few_shapes_and_pad_little():
    sizes = range(256, 512)
    with Products() as products:
        for rows in sizes:
            onednn.linear(torch.ones(rows, 2), torch.ones(2, 2))
    assert len(set(products.rows)) == 9
    assert all(rows <= padded < rows * 1.125 for rows, padded in zip(sizes, products.rows, strict=True))


@pytest.mark.parametrize(("rows", "products"), [(1, []), (5, [70]), (32, [70]), (33, [])])
@torch.no_grad()
def test_without_avx512_only_few_rows_go_through_onednn(rows, products, monkeypatch):
    monkeypatch.setattr(onednn, "AVX512", False)
    weight, bias, inputs = torch.randn(70, 33), torch.randn(70), torch.randn(rows, 2, 33)[:, :1]
    with Products() as seen:
        torch.testing.assert_close(onednn.linear(inputs, weight, bias), F.linear(inputs, weight, bias))
    assert seen.rows == products


def test_autocast_and_pytorchs_switch_are_obeyed(monkeypatch):
    weight = torch.ones(256, 256)
    with torch.autocast("cpu"):
        assert onednn.linear(weight, weight).dtype == torch.bfloat16
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not onednn.suits(weight)
