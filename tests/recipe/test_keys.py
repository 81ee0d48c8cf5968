import pytest

from trl_multiadv.recipe.build.loading import read_settings
from trl_multiadv.recipe.keys import check_settings, parse_flags


def settings_of(tmp_path, text, overrides=None):
    (tmp_path / "r.yaml").write_text(text)
    return read_settings(tmp_path / "r.yaml", overrides)[0]


@pytest.mark.parametrize(
    ("key", "written", "value"),
    [
        ("learning_rate", "5e-4", 0.0005),
        ("max_steps", "1e3", 1000),
        ("save_strategy", "no", "no"),
        ("use_peft", "no", False),
        ("report_to", "none", "none"),
        ("model_revision", "0123456", "0123456"),
        ("max_completion_length", "null", None),
        ("resume_from_checkpoint", "true", True),
        ("resume_from_checkpoint", "runs/a/checkpoint-2", "runs/a/checkpoint-2"),
        ("lora_target_modules", "all-linear", ["all-linear"]),
        ("reward_weights", "[1, 5e-1]", [1.0, 0.5]),
        ("estimator_kwargs", "{eps: 1e-4}", {"eps": 0.0001}),
        ("rewards", "{use: citations}", [{"use": "citations"}]),
        ("max_grad_norm", "inf", float("inf")),
        ("prompt_template", "Solve {question}", "Solve {question}"),
    ],
)
def test_a_key_and_its_flag_give_the_same_value(tmp_path, key, written, value):
    for found in (settings_of(tmp_path, f"{key}: {written}")[key], parse_flags([f"--{key}", written])[key]):
        assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learning_rte: 1", r"r.yaml, line 1: 'learning_rte' is not a recipe key. Did you mean 'learning_rate'\?"),
        ("max_steps: 2.5", "must be a whole number, not '2.5'"),
        ("max_steps: true", "must be a whole number"),
        ("max_steps:", "not empty"),
        ("learning_rate: 0,001", "must be a finite number"),
        ("learning_rate: nan", "must be a finite number"),
        ("learning_rate: -1", "must be at least 0"),
        ("temperature: 0", "must be above 0"),
        ("use_peft: maybe", "must be true or false"),
        ("dtype: bf16", "Choose from: auto, bfloat16"),
        ("lr_scheduler_type: cosin", "Did you mean 'cosine'"),
        ("importance_sampling_level: sequense", "Did you mean 'sequence'"),
        ("reward_weights: [1, heavy]", "must be a finite number, not 'heavy'"),
        ("system_prompt: [a, b]", "must be a non-empty string"),
        ("gradient_checkpointing: true\nactivation_checkpointing: false", "is another name for"),
        ("sed: 1\nmax_step: 2", r"'seed'\?\n.*line 2.*'max_steps'"),
    ],
)
def test_a_bad_line_is_refused(tmp_path, line, message):
    with pytest.raises(ValueError, match=message):
        settings_of(tmp_path, line)


def test_flags_override_the_file_and_nothing_else(tmp_path):
    flags = parse_flags(["--max-steps=3", "--reward_weights", "1", "-0.5", "--resume_from_checkpoint", "--bf16"])
    assert settings_of(tmp_path, "max_steps: 9\nseed: 7", flags) == {
        "output_dir": "runs/r",
        "max_steps": 3,
        "seed": 7,
        "reward_weights": [1.0, -0.5],
        "resume_from_checkpoint": True,
        "bf16": True,
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--learning", "1"], "Unknown argument '--learning'. Did you mean '--learning_rate'"),
        (["--max_steps"], "expected one argument"),
        (["stray"], "Unknown argument 'stray'"),
        (["--estimator_kwargs", "{eps: "], "not valid YAML or JSON"),
    ],
)
def test_a_bad_flag_is_refused(flags, message):
    with pytest.raises(ValueError, match=message):
        parse_flags(flags)


@pytest.mark.parametrize(
    "loss", ["grpo", "dr_grpo", "dapo", "bnpo", "cispo", "sapo", "luspo", "vespo", "pacs", "rover"]
)
def test_every_loss_is_accepted(loss):
    assert check_settings({"loss_type": loss}) == {"loss_type": loss}


def test_both_names_of_checkpointing_set_one_key():
    assert check_settings({"gradient_checkpointing": False}) == parse_flags(["--activation_checkpointing", "false"])
