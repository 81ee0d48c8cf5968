import json
import shutil

import pytest
import torch
from peft import LoraConfig

from tests.recipe.support import write_recipe
from tests.trainer.helpers import logged, make_trainer, trained, weights_of
from trl_multiadv.recipe import run_recipe
from trl_multiadv.runs.reward_log import read_groups

SAVING = {"save_strategy": "steps", "save_steps": 2}


def lora(**changes):
    return {"peft_config": LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj"]} | changes)}


@pytest.fixture(scope="module")
def checkpoint(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    trained(tiny_model, folder, extra=lora(), **SAVING)
    return folder / "checkpoint-2"


@pytest.fixture
def resumed(tiny_model, tmp_path, checkpoint):
    def resume(extra=None, **options):
        trainer = make_trainer(tiny_model, tmp_path, extra=lora() if extra is None else extra, max_steps=4, **options)
        trainer.train(checkpoint)
        return trainer

    return resume


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, [0.005, 0.0025]),  # The first run's linear schedule had come down to 0.
        ({"learning_rate": 1e-4, "lr_scheduler_type": "constant"}, [1e-4, 1e-4]),
        ({"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 10}, [0.002, 0.003]),
    ],
)
def test_every_further_step_has_the_new_rate(resumed, options, rates):
    assert logged(resumed(**options), "learning_rate")[2:] == pytest.approx(rates)


def test_the_optimizer_keeps_its_moments_and_takes_the_new_settings(resumed, tmp_path, caplog):
    options = {"weight_decay": 0.3, "adam_beta1": 0.5, "adam_epsilon": 1e-3, "logging_steps": 4}
    trainer = resumed(save_strategy="steps", save_steps=3, **options)
    decayed = trainer.optimizer.param_groups[0]
    assert (decayed["weight_decay"], decayed["betas"][0], decayed["eps"]) == (0.3, 0.5, 1e-3)
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {4}
    assert len(logged(trainer, "loss")) == 3 and (tmp_path / "checkpoint-3").is_dir()
    assert "weight_decay 0.0 is now 0.3" in caplog.text


def test_a_rate_of_zero_leaves_the_checkpoints_weights(tiny_model, tmp_path):
    first = trained(tiny_model, tmp_path, lr_scheduler_type="constant", **SAVING)
    second = make_trainer(tiny_model, tmp_path, lr_scheduler_type="constant", learning_rate=0, max_steps=4)
    second.train(True)
    assert torch.equal(weights_of(first), weights_of(second))


def test_another_seed_draws_other_samples(resumed, tmp_path):
    def rewards(seed):
        resumed(seed=seed, shuffle_dataset=False)
        return [group["rewards"] for group in read_groups(tmp_path)]

    assert rewards(42) == rewards(42) != rewards(1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"extra": lora(r=8)}, "lora_r was 4 and is now 8"),
        ({"extra": lora(lora_alpha=1)}, "lora_alpha was 8 and is now 1"),
        ({"extra": lora(target_modules=["q_proj"])}, "lora_target_modules was"),
        ({"extra": {}}, "use_peft was True and is now False"),
        ({"optim": "sgd"}, "optim was 'adamw_torch' and is now 'sgd'"),
        ({"use_adaptive_entropy": True, "entropy_coef": 0.1}, "entropy_coef was"),
    ],
)
def test_what_the_checkpoint_depends_on_is_refused(resumed, tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        resumed(**options)
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_a_recipe_is_refused_before_a_file_moves_but_its_model_may_move(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "a/model")
    config = write_recipe(tmp_path, str(model), eval_size=0, resume_from_checkpoint=True, **SAVING)
    run_recipe(config)

    def files():
        return {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}

    before, other = files(), shutil.copytree(model, tmp_path / "b/model")
    refused = {"lora_r": 8, "lora_target_modules": "q_proj", "use_peft": False, "optim": "sgd", "model_revision": "v2"}
    for key, value in (refused | {"model_name_or_path": other}).items():
        with pytest.raises(ValueError, match=f"Cannot resume.*{key} was"):
            run_recipe(config, {"max_steps": 3, key: value})
        assert files() == before

    shutil.rmtree(model)
    allowed = {"model_name_or_path": other, "lora_dropout": 0.2, "reward_targets": {"vowels": {"at_least": 0.5}}}
    run_recipe(config, {"max_steps": 3, "learning_rate": 3e-4, **allowed})
    history = json.loads((tmp_path / "run/trainer_state.json").read_text())["log_history"]
    assert history[2]["learning_rate"] == pytest.approx(1e-4)
