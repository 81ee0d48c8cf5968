import pytest
import torch
from datasets import Dataset

from tests.trainer.helpers import Recorder, completions_in, logged, low, rare, reward_matrix, trained
from trl_multiadv import compute_advantages
from trl_multiadv.runs.reward_log import read_groups

ON = {"dynamic_sampling": True, "trainer": Recorder, "max_steps": 1}


@pytest.mark.parametrize(("functions", "options"), [((rare,), {}), ((rare, low), {"dynamic_sampling_reward": "rare"})])
def test_the_batch_holds_only_groups_with_signal(tiny_model, tmp_path, functions, options):
    trainer = trained(tiny_model, tmp_path, functions, beta=0.1, max_completion_length=30, **ON, **options)
    [batch] = trainer.batches
    rewards = reward_matrix(functions, completions_in(batch)).view(4, 4, -1)
    assert (rewards[..., 0].std(1) > 0).all()
    assert logged(trainer, "dynamic_sampling/rounds")[0] > 1
    torch.testing.assert_close(batch["advantages"], compute_advantages(rewards, "gdpo").flatten())
    assert batch["num_items_in_batch"] == batch["completion_mask"].sum()
    assert logged(trainer, "kl") == [pytest.approx(0, abs=1e-9)]  # The reference's log-probabilities kept their rows.
    assert list(trainer._logs["rewards"]["rare"]) == rewards[..., 0].flatten().tolist()


def test_hand_worked_rounds(tiny_model, tmp_path):
    """Only prompts 0 and 5 give signal, so filling a batch of two takes until 5 is drawn."""
    seen = []

    def marked(prompts, **_):
        seen.extend(prompts[::2])
        return [float(prompt in "05" and row % 2) for row, prompt in enumerate(prompts)]

    options = {
        "per_device_train_batch_size": 4,
        "num_generations": 2,
        "shuffle_dataset": False,
        "log_reward_text": True,
    }
    trainer = trained(tiny_model, tmp_path, [marked], Dataset.from_dict({"prompt": list("01234567")}), **ON, **options)
    rounds = seen.index("5") // 2 + 1
    assert len(set(seen)) == len(seen) == 2 * rounds
    assert logged(trainer, "dynamic_sampling/rounds") == [rounds]
    assert logged(trainer, "dynamic_sampling/frac_groups_with_signal") == [pytest.approx(1 / rounds)]
    assert logged(trainer, "rewards/marked/mean") == [pytest.approx(0.5 / rounds)]
    assert [group["prompt"] for group in read_groups(tmp_path)] == ["0", "5"]
    assert trainer.processing_class.batch_decode(trainer.batches[0]["prompt_ids"]) == ["0", "0", "5", "5"]


def test_after_ten_rounds_training_goes_on(tiny_model, tmp_path, caplog):
    trainer = trained(tiny_model, tmp_path, [lambda prompts, **_: [1.0] * len(prompts)], **ON)
    assert logged(trainer, "dynamic_sampling/rounds") == [10]
    assert logged(trainer, "dynamic_sampling/frac_batch_filled") == [0]
    assert "did not fill the batch in 10 rounds" in caplog.text
