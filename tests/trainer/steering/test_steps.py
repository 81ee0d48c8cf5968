"""A steered step is the same however its batch is divided."""

import pytest
import torch
from peft import LoraConfig

from tests.trainer.distributed.launching import finish, start
from tests.trainer.helpers import Recorder, logged, low, make_trainer, prompts, trained, weights_of, wide
from trl_multiadv.trainer.steering.adam import SplitAdam

TARGET = {"reward_targets": {"low": {"at_least": 0.9}}, "ensure_targets": False}


@pytest.fixture
def gradients(monkeypatch):
    """Each step's [targets, weights]."""
    found, step = [], SplitAdam.step

    def keeping(self, sums, *rest):
        found.append(torch.cat([each.flatten(1) for each in sums], 1))
        step(self, sums, *rest)

    monkeypatch.setattr(SplitAdam, "step", keeping)
    return found


def plain_gradient(model, batches):
    """Of the mean of `low`, by a loop over the completions."""
    rows = [
        (prompt[shown.bool()], ids[mask.bool()])
        for batch in batches
        for prompt, shown, ids, mask in zip(
            *(batch[key] for key in ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask")), strict=True
        )
    ]
    values, total = torch.tensor(low([ids.tolist() for _, ids in rows])).view(-1, 4), 0
    advantages = values - (values.sum(1, keepdim=True) - values) / 3
    for (prompt, ids), advantage in zip(rows, advantages.flatten(), strict=True):
        logits = model(torch.cat([prompt, ids])[None]).logits[0, len(prompt) - 1 : -1]
        total += advantage * logits.log_softmax(-1).gather(1, ids[:, None]).sum() / len(rows)
    return torch.autograd.grad(total, list(model.parameters()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4},
        {"micro_batch_tokens": 24},
        {"beta": 0.5, "max_grad_norm": 1e-3, "gradient_checkpointing": True},
        {"bf16": True},
    ],
    ids=str,
)
def test_a_targets_gradient_is_that_of_its_mean(tiny_model, tmp_path, gradients, options):
    class Keeping(Recorder):
        def _generate_and_score_completions(self, inputs):
            batch = super()._generate_and_score_completions(inputs)
            self.batches[-1] = dict(batch)
            return batch

    trainer = trained(tiny_model, tmp_path, trainer=Keeping, max_steps=1, **TARGET, **options)
    model = make_trainer(tiny_model, tmp_path).model
    by_name = dict(zip(dict(model.named_parameters()), plain_gradient(model, trainer.batches), strict=True))
    names = {id(weight): name for name, weight in trainer.model.named_parameters()}
    order = [names[id(weight)] for group in trainer.optimizer.param_groups for weight in group["params"]]
    expected = -torch.cat([by_name[name].flatten() for name in order])
    assert trainer.target_method == "steering"
    assert (gradients[0][0] - expected).norm() < expected.norm() * (0.05 if "bf16" in options else 1e-4)


def test_bounds_for_each_task_pass_over_a_row_once(tiny_model, tmp_path, monkeypatch):
    rows, passed, grad = prompts(24).add_column("task", ["a", "b", "c"] * 8), [], torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda out, *a, **k: passed.append(len(out)) or grad(out, *a, **k))
    options = {"task_column": "task", "task_shares": dict.fromkeys("abc", 1), "per_device_train_batch_size": 24}
    options |= {"reward_targets": {"low": {"at_least": dict.fromkeys("abc", 0.9)}}, "ensure_targets": False}
    trained(tiny_model, tmp_path, dataset=rows, max_steps=1, **options)
    assert (len(passed), sum(passed)) == (3, 24)


@pytest.mark.parametrize("lora", [False, True])
def test_a_run_resumes_exactly_between_two_passes_over_a_batch(tiny_model, tmp_path, lora):
    def build():
        torch.manual_seed(0)
        extra = {"peft_config": LoraConfig(target_modules=["v_proj"])} if lora else {}
        options = {"max_steps": 5, "num_iterations": 2, "save_strategy": "steps", "save_steps": 3}
        return make_trainer(tiny_model, tmp_path, extra=extra, **TARGET, **options)

    (whole := build()).train()
    (resumed := build()).train(tmp_path / "checkpoint-3")
    assert torch.equal(weights_of(resumed), weights_of(whole))


def test_split_adam_with_no_share_for_the_target_is_adamw():
    torch.manual_seed(0)
    ours, theirs = (torch.ones(3, requires_grad=True) for _ in range(2))
    split, plain = (torch.optim.AdamW([each], 0.1, weight_decay=0.1) for each in (ours, theirs))
    for gradient in torch.randn(4, 3):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        with torch.no_grad():
            SplitAdam(split, ["x"]).step([-gradient[None]], torch.ones(1), torch.tensor([1.0, 0]), 0.1)
        split.step(), plain.step()
    torch.testing.assert_close(ours, theirs)


def test_with_another_optimizer_the_controller_serves_and_says_so(tiny_model, tmp_path, caplog):
    trainer = trained(tiny_model, tmp_path, optim="adafactor", **TARGET)
    assert trainer.target_method == "controller" and min(logged(trainer, "rewards/low/weight")) > 0
    assert "The PI controller holds the targets, since the optimizer is not PyTorch's AdamW" in caplog.text


def test_a_run_without_targets_has_one_backward_pass_and_its_own_optimizer(tiny_model, tmp_path, gradients):
    trainer = trained(tiny_model, tmp_path)
    assert (gradients, trainer.target_method, trainer.ensured, len(trainer.train_dataset)) == ([], None, None, 16)


@pytest.mark.long
def test_two_ranks_add_up_a_targets_gradient(tiny_model, tmp_path):
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    assert torch.equal(ranks[0]["weights"], ranks[1]["weights"])
    model = make_trainer(tiny_model, tmp_path).model
    expected = torch.cat([each.flatten() for each in plain_gradient(model, [rank["batch"] for rank in ranks])])
    assert ranks[0]["norm"] == pytest.approx(expected.norm().item(), rel=1e-4)


if __name__ == "__main__":
    import sys

    norms, products = [], SplitAdam.products
    SplitAdam.products = lambda *given: norms.append((found := products(*given))[1]) or found
    rank = trained(sys.argv[1], sys.argv[2], [low, wide], trainer=Recorder, **TARGET)
    saved = {"weights": weights_of(rank), "batch": dict(rank.batches[0]), "norm": float(norms[0][0])}
    torch.save(saved, f"{sys.argv[2]}/{rank.args.process_index}.pt")
