import pytest

from tests.trainer.helpers import make_trainer, prompts


def samples(model, folder, **own):
    trainer = make_trainer(model, folder)
    trainer.model.generation_config.update(do_sample=True, **own)
    found = trainer.score_held_out(prompts(2), num_generations=8).completions
    assert all(getattr(trainer.model.generation_config, name) == value for name, value in own.items())
    return found


@pytest.mark.parametrize("own", [{"min_p": 0.99}, {"typical_p": 0.01}, {"eta_cutoff": 0.9}, {"num_beams": 2}], ids=str)
def test_the_models_own_file_does_not_narrow_the_sampling(tiny_model, tmp_path, own):
    assert samples(tiny_model, tmp_path, **own) == samples(tiny_model, tmp_path)


def test_tokens_that_the_model_must_never_write_stay_barred_and_are_named(tiny_model, tmp_path, caplog):
    assert set("".join(samples(tiny_model, tmp_path, suppress_tokens=list(range(5, 103)))[0])) == set("01")
    assert "has suppress_tokens, so those 98 tokens" in caplog.text
