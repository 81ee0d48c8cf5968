import pytest
import torch

from tests.trainer.helpers import Recorder, completions_in, logged, low, prompts, reward_matrix, sometimes, trained
from trl_multiadv import compute_advantages
from trl_multiadv.runs.reward_log import read_groups


def test_a_window_of_steps_gives_the_figures_of_all_its_completions(tiny_model, tmp_path):
    options = {"max_steps": 3, "logging_steps": 3, "reward_weights": [2.0, 0.5], "max_completion_length": 30}
    trainer = trained(tiny_model, tmp_path, (low, sometimes), trainer=Recorder, estimator="dr_grpo", **options)
    completions = [ids for batch in trainer.batches for ids in completions_in(batch)]
    first, second = reward_matrix((low, sometimes), completions).T
    totals = 2 * first + 0.5 * second.nan_to_num(0)
    sizes = [
        w * (r.view(12, 4) - r.view(12, 4).nanmean(1, True)).abs().nansum() for w, r in ((2, first), (0.5, second))
    ]
    ended = [len(ids) for ids in completions if ids[-1] in (0, 1)]
    expected = {
        "reward": totals.mean(),
        "reward_std": totals.std(),
        "rewards/sometimes/mean": second.nanmean(),
        "rewards/sometimes/std": second[~second.isnan()].std(),
        "rewards/sometimes/missing": second.isnan().float().mean(),
        "rewards/sometimes/weight": 0.5,
        "rewards/low/share": sizes[0] / sum(sizes),
        "completions/min_length": min(map(len, completions)),
        "completions/mean_terminated_length": sum(ended) / len(ended),
    }
    for name, value in expected.items():
        assert logged(trainer, name) == [pytest.approx(float(value), rel=1e-5)], name


@pytest.mark.parametrize(
    ("name", "no_signal", "own_figure"),
    [
        ("reward_sum", 1, "weight"),
        ("gdpo", 0.5, "share"),
        ("dvao", 1, "effective_weight"),
        ("shrinkage", 0, "shrinkage"),
    ],
)
def test_groups_without_signal_follow_the_estimator(tiny_model, tmp_path, name, no_signal, own_figure):
    """In the first group the rewards cancel in the sum, but not once standardised. The second group is constant."""
    columns = [[0, 1, 2, 5, 7, 7, 7, 7], [0, 3, 0, 0, 0, 0, 0, 0], [5, 1, 3, 0, 0, 0, 0, 0]]
    functions = [lambda column=column, **_: column for column in columns]
    if name == "shrinkage":
        columns[0][0] = 1  # λ is 0 unless the other group's total varies.
    trainer = trained(tiny_model, tmp_path, functions, estimator=name, per_device_train_batch_size=8, max_steps=1)
    assert logged(trainer, "frac_reward_zero_std") == [no_signal]
    assert logged(trainer, f"rewards/<lambda>_2/{own_figure}")
    assert logged(trainer, "rewards/<lambda>_2/correlation/<lambda>_3") == [pytest.approx(-0.3758, abs=1e-4)]


def test_the_reward_log_reproduces_the_advantages(tiny_model, tmp_path):
    trainer = trained(tiny_model, tmp_path, (low, sometimes), trainer=Recorder, log_reward_text=True)
    groups = list(read_groups(tmp_path))
    assert [(group["step"], group["group"]) for group in groups] == [(step, g) for step in (1, 2) for g in range(4)]
    rewards = [list(zip(*group["rewards"].values(), strict=True)) for group in groups[4:]]
    advantages = torch.tensor([group["advantages"] for group in groups[4:]])
    assert torch.equal(advantages.flatten(), trainer.batches[1]["advantages"])
    torch.testing.assert_close(compute_advantages(rewards, groups[4]["estimator"]), advantages)
    texts = trainer.processing_class.batch_decode(completions_in(trainer.batches[1]), skip_special_tokens=True)
    assert [text for group in groups[4:] for text in group["completions"]] == texts


def test_the_reward_log_can_be_turned_off(tiny_model, tmp_path):
    trained(tiny_model, tmp_path, log_rewards=False, max_steps=1)
    assert not list(tmp_path.glob("reward_log*"))


def test_scoring_is_seeded_and_leaves_the_trainer_as_it_was(tiny_model, tmp_path):
    trainer = trained(tiny_model, tmp_path, max_steps=1)
    state = torch.get_rng_state()
    greedy = trainer.score_held_out(prompts(7), num_generations=3, greedy=True).rewards
    first, again, other = (trainer.score_held_out(prompts(7), num_generations=3, seed=s).rewards for s in (0, 0, 1))
    assert first.shape == (7, 3, 2)
    assert (greedy == greedy[:, :1]).all() and not (first == first[:, :1]).all()
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())
    assert trainer.model.training and not trainer._metrics["eval"]


def test_scoring_keeps_each_completion_beside_its_rewards(tiny_model, tmp_path):
    def first_letter(completions, **_):
        return [float(ord(text[:1] or "\0")) for text in completions]

    trainer = trained(tiny_model, tmp_path, [first_letter], max_steps=1)
    table = list(trainer._logs["completion"])
    scored = trainer.score_held_out(prompts(7), num_generations=3)
    assert [first_letter(group) for group in scored.completions] == scored.rewards[..., 0].tolist()
    assert list(trainer._logs["completion"]) == table
