import logging
import pickle
from copy import copy, deepcopy

import pytest
import torch
from transformers import TrainerCallback
from trl import GRPOConfig

from tests.recipe.support import write_recipe
from tests.trainer.helpers import make_config, trained
from trl_multiadv import MultiAdvConfig
from trl_multiadv.cli import main
from trl_multiadv.credentials import masked, without_credentials

SECRET = "s3cr3t-value"


def files_with_the_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "name",
    [
        "token",
        "access_token",
        "API_KEY",
        "apiKey",
        "apikey",
        "secret_key",
        "key",
        "openai_key",
        "x-api-key",
        "Authorization",
        "db_password",
        "client_secret",
        "HF_TOKEN",
        "auth",
        "credentials",
        "api_keys",
        "api_key_2",
    ],
)
def test_a_credential_is_left_out_at_any_depth(name):
    removed = []
    assert without_credentials({"a": [{name: SECRET, "b": 1}]}, removed) == {"a": [{"b": 1}]}
    assert removed == [("a", 0, name)]


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 3, "eos_token": "</s>", "answer_key": "gold", "api_key_env": "KEY", "monkey": "a", "path": "a"},
        {"env": "maze", "headers": ["Intro", "Method"], "token": True, "url": "http://host/v1?api-version=2"},
        {"schema": {"properties": {"password": {"type": "string"}, "env": {"enum": ["a"]}, "headers": {}}}},
        {"column_mapping": {"key": "answer"}, "reward_schedules": {"secret": {"type": "constant"}}},
    ],
)
def test_other_settings_stay_whole(settings):
    assert without_credentials(settings) == settings


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://host/v1?key=abc&v=2", "https://host/v1?key=***&v=2"),
        ("https://me:p@ss@host/a@b", "https://***@host/a@b"),
        ("https://host/a.csv?X-Amz-Signature=abc&sig=d", "https://host/a.csv?X-Amz-Signature=***&sig=***"),
        (f"use hf_{'a' * 30} or sk-{'b' * 30} here", "use *** or *** here"),
    ],
)
def test_text_is_masked(text, shown):
    assert masked(text) == shown


@pytest.mark.parametrize("config", [MultiAdvConfig, GRPOConfig])
def test_the_trainer_saves_and_tracks_no_credential(tiny_model, tmp_path, config):
    class Tracker(TrainerCallback):
        def on_train_begin(self, args, *_, **__):
            (tmp_path / "tracked").write_text(f"{args} {args!r} {args.to_json_string()} {args.to_sanitized_dict()}")

    def centred(rewards, weights, api_key):
        assert api_key == SECRET
        return (rewards - rewards.mean(1, keepdim=True)).sum(-1)

    options = {"hub_token": SECRET, "model_init_kwargs": {"token": SECRET, "dtype": "float32"}}
    options |= {"vllm_server_base_url": f"http://me:{SECRET}@localhost", "save_strategy": "steps", "save_steps": 2}
    if config is MultiAdvConfig:
        options |= {"estimator": centred, "estimator_kwargs": {"api_key": SECRET}}
    trainer = trained(tiny_model, tmp_path, config=config, extra={"callbacks": [Tracker()]}, **options)
    assert (tmp_path / "tracked").is_file() and not files_with_the_secret(tmp_path)
    saved = torch.load(tmp_path / "checkpoint-2/training_args.bin", weights_only=False)
    assert (type(saved), saved.hub_token, saved.model_init_kwargs) == (config, None, {"dtype": "float32"})
    assert trainer.args.hub_token == trainer.args.model_init_kwargs["token"] == SECRET


def test_a_copy_of_a_config_keeps_its_credentials(tmp_path):
    args = make_config(tmp_path, hub_token=SECRET)
    assert copy(args).hub_token == deepcopy(args).hub_token == SECRET
    assert pickle.loads(pickle.dumps(args)).hub_token is None


def test_a_recipe_saves_and_prints_no_credential(tiny_model, tmp_path, capsys, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("JUDGE", "")  # So that the recipe's value is undone.
    (tmp_path / "paid.py").write_text(
        "def paid(completions, access_token, API_KEY, url, headers, **_):\n"
        "    return [float(len(text) % 2) for text in completions]\n"
    )
    options = {"access_token": SECRET, "API_KEY": SECRET, "url": f"http://a/?key={SECRET}", "headers": {"X": SECRET}}
    settings = {"hub_token": SECRET, "model_init_kwargs": {"token": SECRET}, "env": {"JUDGE": SECRET}}
    settings |= {"rewards": [{"use": "paid.py:paid", **options}], "save_strategy": "steps", "save_steps": 1}
    config = ["--config", str(write_recipe(tmp_path, tiny_model, max_steps=1, **settings))]
    assert main(["train", *config, "--json"]) == 0
    assert main(["train", *config, "--resume_from_checkpoint", "--max_steps", "2"]) == 0
    assert main(["compare", *config, "--estimators", "gdpo", "--seeds", "0"]) == 0
    assert main(["train", *config, "--generation_kwargs", "{top_k: 1}", "--seed", f"http://a/?key={SECRET}"]) == 2
    assert main(["eval", "--model", str(tmp_path / "run")]) == 2
    printed = capsys.readouterr()
    assert "did not store 'access_token' of reward 1" in printed.err
    assert SECRET not in printed.out + printed.err + caplog.text
    assert files_with_the_secret(tmp_path) == [tmp_path / "recipe.yaml"]
