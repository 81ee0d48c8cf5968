import math

import pytest
import torch

from tests.trainer.helpers import Recorder, completions_in, logged, low, prompts, rare, trained, weights_of, wide
from trl_multiadv.trainer.objectives.pacs import pacs_labels, pacs_loss
from trl_multiadv.trainer.objectives.rover import rover_errors


def softplus(value):
    return math.log1p(math.exp(value))


def test_pacs_loss_by_hand():
    # ψ = [1.5, 0, -1.5]. The one positive weighs 3/2 and each negative 3/4.
    expected = (1.5 * softplus(-1.5) + 0.75 * softplus(0) + 0.75 * softplus(-1.5)) / 3
    assert pacs_loss(torch.tensor([[1.0, 0, -1]]), torch.tensor([[1.0, 0, 0]])).item() == pytest.approx(expected)


def test_pacs_weighs_a_group_of_one_class_by_one_and_leaves_out_the_unscored():
    loss = pacs_loss(torch.tensor([[1.0, 0, 50]]), torch.tensor([[0, 0, torch.nan]]))
    assert loss.item() == pytest.approx((softplus(1) + softplus(-1)) / 3)


def test_pacs_labels_are_weighted_means_of_what_is_present():
    rewards = torch.tensor([[1, 0], [torch.nan, 0.5], [torch.nan, torch.nan]])
    assert pacs_labels(rewards, torch.tensor([3.0, 1.0]), "ab").tolist() == pytest.approx(
        [0.75, 0.5, math.nan], nan_ok=True
    )


def test_pacs_refuses_a_reward_that_is_no_label(tiny_model, tmp_path):
    with pytest.raises(ValueError, match=r"Reward 'wide' returned \d+, but loss_type='pacs'"):
        trained(tiny_model, tmp_path, (low, wide), loss_type="pacs")


def test_rover_errors_by_hand():
    q, vocabulary_q = torch.tensor([[0.1, 0.2, 9]]), torch.tensor([[7, -0.3, 9]])
    errors = rover_errors(q, vocabulary_q, torch.tensor([0.5]), torch.tensor([[1, 1, 0]]))
    assert errors[0].tolist() == pytest.approx([(0.1 - 0.2) ** 2, (0.2 - 0.5) ** 2, 0])


def test_rover_off_policy_equals_its_formula_on_full_distributions(tiny_model, tmp_path):
    options = {"loss_type": "rover", "num_iterations": 2, "temperature": 0.7, "lr_scheduler_type": "constant"}
    old, new = (trained(tiny_model, tmp_path, max_steps=1, **options | {"learning_rate": lr}) for lr in (0, 1e-2))
    trainer = trained(tiny_model, tmp_path, trainer=Recorder, max_steps=2, **options)

    batch, errors = trainer.batches[0], []
    for row, ids in enumerate(completions_in(batch)):
        tokens = torch.tensor([batch["prompt_ids"][row][batch["prompt_mask"][row] == 1].tolist() + ids])
        before, after = (
            (each.model(tokens).logits[0, -len(ids) - 1 : -1] / 0.7).log_softmax(-1) for each in (old, new)
        )
        q = after - before
        for t, token in enumerate(ids):
            following = q[t + 1].mean() if t + 1 < len(ids) else 0
            errors.append((q[t, token] - batch["advantages"][row] - following).item() ** 2)
    assert logged(trainer, "loss")[1] == pytest.approx(sum(errors) / len(errors), rel=1e-4)


@pytest.mark.parametrize("loss_type", ["pacs", "rover"])
def test_gradient_accumulation_changes_nothing(tiny_model, tmp_path, loss_type):
    options = {"loss_type": loss_type, "optim": "sgd", "max_grad_norm": 0, "num_iterations": 2}
    whole = trained(tiny_model, tmp_path, (low, rare), **options)
    split = trained(
        tiny_model, tmp_path, (low, rare), per_device_train_batch_size=4, gradient_accumulation_steps=4, **options
    )
    torch.testing.assert_close(weights_of(split), weights_of(whole), atol=1e-6, rtol=0)
    assert split.evaluate(prompts(3))["eval_loss"] > 0


@pytest.mark.parametrize("loss_type", ["dapo", "pacs", "rover"])
def test_a_rare_reward_is_learnt_in_40_steps(tiny_model, tmp_path, loss_type):
    def digit(completions, **_):
        return [float(text[:1].isdigit()) for text in completions]

    options = {"max_steps": 40, "num_generations": 8, "per_device_train_batch_size": 32, "max_completion_length": 2}
    trainer = trained(tiny_model, tmp_path, [digit], loss_type=loss_type, **options)
    rewards = logged(trainer, "reward")
    assert sum(rewards[:2]) / 2 < 0.2
    assert sum(rewards[-5:]) / 5 > 0.5
