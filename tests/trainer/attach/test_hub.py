from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import HfApi
from huggingface_hub.utils import filter_repo_objects

from tests.recipe.support import write_recipe
from trl_multiadv.recipe import run_recipe

TOKENIZER = {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}


@pytest.fixture
def sent(monkeypatch):
    found = set()

    def upload_folder(self, folder_path, allow_patterns=None, ignore_patterns=None, **_):
        files = [str(path.relative_to(folder_path)) for path in Path(folder_path).rglob("*") if path.is_file()]
        found.update(filter_repo_objects(files, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns))
        (done := Future()).set_result(None)
        return done

    monkeypatch.setattr(HfApi, "create_repo", lambda *_, **__: SimpleNamespace(repo_id="me/model"))
    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)
    return found


@pytest.mark.parametrize(
    ("use_peft", "weights"),
    [
        (True, {"adapter_config.json", "adapter_model.safetensors", "multiadv_base_config.json"}),
        (False, {"config.json", "model.safetensors"}),
    ],
)
def test_only_this_runs_model_and_card_are_pushed(tiny_model, tmp_path, sent, use_peft, weights):
    config = write_recipe(tmp_path, tiny_model, use_peft=use_peft, save_strategy="steps", save_steps=1)
    run_recipe(config, {"max_steps": 1}, quiet=True)
    (tmp_path / "run/notes.json").write_text("{}")
    run_recipe(config, {"push_to_hub": True}, quiet=True)
    assert sent == {"README.md", "generation_config.json"} | TOKENIZER | weights
