import logging
import pickle
import traceback
from copy import copy, deepcopy
from functools import partial

import pytest
import torch
from transformers import TrainerCallback
from trl import GRPOConfig

from tests.recipe.support import write_recipe
from tests.trainer.helpers import make_config, trained
from trl_multiadv import MultiAdvConfig
from trl_multiadv.cli import main
from trl_multiadv.credentials import masked, remember_secrets, without_credentials
from trl_multiadv.recipe.run.stored_settings import changes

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
        ("https://me:pa/ss@host/v1", "https://***@host/v1"),
        ("postgres://me:12/p@s/s@db.example.org:5432/a", "postgres://***@db.example.org:5432/a"),
        ("http://host:8000/a@b hf://datasets/a/b@main", "http://host:8000/a@b hf://datasets/a/b@main"),
        ("host=db password='a b' user=me", "host=db password=*** user=me"),
        ("Server=db;Pwd={a;b};AccountKey=c+d==;Uid=me", "Server=db;Pwd=***;AccountKey=***;Uid=me"),
        ("sorted(a, key=len) if password==b", "sorted(a, key=len) if password==b"),
        ("https://host/a.csv?X-Amz-Signature=abc&sig=d", "https://host/a.csv?X-Amz-Signature=***&sig=***"),
        (f"use hf_{'a' * 30} or sk-{'b' * 30} here", "use *** or *** here"),
    ],
)
def test_text_is_masked(text, shown):
    assert masked(text) == masked(shown) == shown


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


@pytest.mark.parametrize(
    "settings",
    [
        {"reward_targets": {"no_secret": {"at_least": 1}, "has_key": {"at_most": {"auth": 2}}}},
        {"task_shares": {"auth": 1}, "mixture": {"auth": {"share": 1}, "env": {"dataset_name": "a"}}},
    ],
)
def test_a_users_names_are_not_withheld(settings):
    assert without_credentials(settings) == settings


@pytest.mark.parametrize("task", ["auth", "schema"])
def test_a_tasks_own_credentials_are(task):
    assert without_credentials({"mixture": {task: {"task_kwargs": {"api_key": SECRET}}}}) == {
        "mixture": {task: {"task_kwargs": {}}}
    }


def test_a_new_target_is_a_change_whatever_its_rewards_name():
    assert changes({"reward_targets": {}}, {"reward_targets": {"no_secret": {"at_least": 1}}})


def test_a_key_that_a_reward_echoes_is_not_printed(tiny_model, tmp_path, capsys):
    (tmp_path / "paid.py").write_text(
        "def paid(completions, api_key, url, **_):\n    raise OSError(api_key, url[11:])\n"
    )
    reward = {"use": "paid.py:paid", "api_key": "made-up-1", "url": "https://me:made/up2@host"}
    assert main(["train", "--config", str(write_recipe(tmp_path, tiny_model, rewards=[reward]))]) == 2
    assert "[Errno ***] ***@host" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["RuntimeError", "OSError"])
def test_nor_is_one_in_any_traceback_of_a_command(tiny_model, tmp_path, capsys, monkeypatch, kind):
    monkeypatch.setenv("TRL_MULTIADV_TRACEBACK", "1" if kind == "OSError" else "")
    (tmp_path / "login.py").write_text(f"def make(api_key):\n    raise {kind}('Refused: ' + api_key)\n")
    config = write_recipe(tmp_path, tiny_model, rewards=[{"use": "login.py:make", "api_key": "made-up-3"}])
    assert main(["train", "--config", str(config)]) == 1
    said = capsys.readouterr().err
    assert "Traceback" in said and "Refused: ***" in said and "made-up-3" not in said


@pytest.mark.parametrize("source", ["keyword", "environment"])
def test_nor_is_it_in_pythons_traceback(tiny_model, tmp_path, monkeypatch, source):
    key = f"made-up-{source}"

    def paid(**_):
        raise RuntimeError(f"Incorrect key: {key}")

    monkeypatch.setenv("JUDGE_API_KEY", key if source == "environment" else "")
    with pytest.raises(ValueError, match=r"Incorrect key: \*\*\*") as caught:
        trained(tiny_model, tmp_path, [partial(paid, api_key=key if source == "keyword" else None)])
    assert key not in "".join(traceback.format_exception(caught.value))


def test_a_plain_word_under_a_vague_name_stays_in_text():
    remember_secrets({"key": "answer", "env": {"WANDB_MODE": "offline"}})
    assert masked("the answer is offline") == "the answer is offline"
