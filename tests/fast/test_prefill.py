import pytest
import torch
from trl import GRPOTrainer

from builders.parity import FastTrainer, build_model, build_trainer


def sample(cls, folder, model, **options):
    """The completions of eight rows, and how many rows each call of the model had while it wrote them."""
    trainer, calls = build_trainer(cls, folder, model, **options), []
    rows = [{"prompt": prompt} for prompt in ["abcdefg"] * 4 + ["i"] * 4]
    trainer._generate_and_score_completions(rows)  # With the self-check.
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: calls.append(len(args[0])))
    return trainer._generate_and_score_completions(rows)["completion_ids"].tolist(), calls


@pytest.mark.parametrize("kind", ["bloom", "qwen4_text"])
def test_a_model_that_cannot_take_our_decoder_still_reads_each_prompt_once_and_samples_as_trl(tmp_path, kind):
    (expected, _), (actual, calls) = (sample(cls, tmp_path, build_model(kind)) for cls in (GRPOTrainer, FastTrainer))
    assert actual == expected
    assert calls[:3] == [2, 8, 8]


def test_state_outside_the_cache_is_noticed(tmp_path):
    model, last = build_model("qwen4_text"), []

    def remember(module, args, output):
        if output.size(1) > 1:
            last[:] = [output[:, -1:]]
        return output + last[0] * torch.tensor(output.size(1) == 1)

    model.model.layers[0].mlp.register_forward_hook(remember)
    assert sample(FastTrainer, tmp_path, model)[1][0] == 8
