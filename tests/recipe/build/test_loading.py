import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.recipe import run_recipe
from trl_multiadv.recipe.build import loading
from trl_multiadv.recipe.build import recipe as built
from trl_multiadv.recipe.build.loading import build_recipe, read_settings


def load(config, **overrides):
    return build_recipe(*read_settings(config, overrides))


def test_a_reward_entry_fills_the_config(tmp_path):
    schedule, noise = {"kind": "constant"}, {"false_positive": 0.1}
    rewards = [
        {"use": "own.py:vowels", "scale": "none", "noise": noise},
        {"use": "own.py:digits", "weight": 0.5, "schedule": schedule},
    ]
    settings, base = read_settings(write_recipe(tmp_path, "m", rewards=rewards, estimator_kwargs={"eps": 1e-4}))
    assert loading.as_settings(loading.build_rewards(rewards, base), settings["estimator_kwargs"]) == {
        "reward_targets": None,
        "reward_weights": [1.0, 0.5],
        "estimator_kwargs": {"eps": 1e-4, "scale": ["none", None]},
        "reward_schedules": {"digits": schedule},
        "reward_noise": {"vowels": noise},
    }


def test_a_reward_without_a_scale_gets_the_estimators_own(tmp_path):
    config = write_recipe(tmp_path, "m", rewards=[{"use": "own.py:vowels", "scale": "none"}, {"use": "own.py:digits"}])
    assert load(config, estimator="decoupled_shrinkage").args.estimator_kwargs == {"scale": ["none", "batch"]}


def test_reward_weights_override_the_entries(tmp_path):
    assert load(write_recipe(tmp_path, "m"), reward_weights=[2, 3]).args.reward_weights == [2.0, 3.0]


def test_a_gpu_launcher_config_does_not_turn_on_bfloat16_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert load(write_recipe(tmp_path, "m"), use_cpu=True).args.mixed_precision == "no"


class Arguments(dict):
    pass


def test_qlora_keys_reach_the_trainer(tmp_path, monkeypatch):
    monkeypatch.setattr(built, "MultiAdvTrainer", Arguments)
    given = load(write_recipe(tmp_path, "m"), load_in_4bit=True, use_bnb_nested_quant=True).build_trainer(([], None))
    assert given["quantization_config"].load_in_4bit and given["quantization_config"].bnb_4bit_use_double_quant
    assert given["peft_config"].r == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"estimator": "dvoa"}, "Did you mean 'dvao'"),
        ({"loss_type": "dr_gpro"}, "Did you mean 'dr_grpo'"),
        ({"rewards": None}, "needs 'rewards'"),
        ({"rewards": [{"use": "math_accuracy", "answer_column": "answr"}]}, "answr"),
        ({"reward_weights": [1]}, "1 values for the rewards vowels, digits"),
        ({"load_in_4bit": True, "use_peft": False}, "Set use_peft"),
        ({"num_generations": 3, "gradient_accumulation_steps": 1}, "divisible"),
        ({"eval_size": 0, "eval_strategy": "steps"}, "need held-out prompts"),
        ({}, "Cannot load model_name_or_path"),
    ],
)
def test_faults_are_found_before_the_model_loads_or_the_folder_is_touched(tmp_path, overrides, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match=message):
        run_recipe(write_recipe(tmp_path, str(tmp_path / "empty")), overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("source", "rows"), [("gsm8k", 1500), ("gsm8k/train.jsonl", 1372)])
def test_the_gsm8k_recipe_takes_a_folder_or_a_file(shared_data, source, rows):
    train, held_out = load("gsm8k", dataset_name=shared_data / source).load_data()
    assert (len(train), len(held_out)) == (rows, 128)


@pytest.mark.parametrize("device_map", [None, "auto"])
def test_one_process_takes_one_of_several_gpus_unless_told_to_spread(tmp_path, monkeypatch, capsys, device_map):
    monkeypatch.setattr(built, "MultiAdvTrainer", Arguments)
    recipe = load(write_recipe(tmp_path, "m"), model_init_kwargs=device_map and {"device_map": device_map})
    recipe.args._n_gpu = 4  # As the Trainer's config counts them.
    args = recipe.build_trainer(([], None))["args"]
    assert (args.model_init_kwargs["device_map"], args.n_gpu, args.train_batch_size) == (device_map, 1, 8)
    assert ("Using the first of 4 GPUs" in capsys.readouterr().err) == (device_map is None)
