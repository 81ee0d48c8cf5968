import json

import pytest
from datasets import Dataset

from tests.recipe.support import write_recipe
from tests.trainer.helpers import Recorder, trained
from trl_multiadv.recipe.build.loading import build_recipe, read_settings

ASKED, BEGUN = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}
ON = {"continue_final_message": True}


@pytest.mark.parametrize(("template", "ending"), [(ON, "a:Well"), (None, "a:Well<eos>a:")])
def test_a_begun_reply_is_continued_beside_a_new_one(tiny_model, tmp_path, caplog, template, ending):
    rows = Dataset.from_dict({"prompt": [[ASKED, BEGUN], [ASKED]] * 2})
    trainer = trained(tiny_model, tmp_path, dataset=rows, trainer=Recorder, max_steps=1, chat_template_kwargs=template)
    sent = {trainer.processing_class.decode(ids[ids != 0]) for ids in trainer.batches[0]["prompt_ids"]}
    assert sent == {"u:Hi<eos>a:", f"u:Hi<eos>{ending}"}
    assert ("the model starts another" in caplog.text) == (template is None)


@pytest.mark.parametrize("keys", [ON, {"chat_template_kwargs": ON}, {"mixture": {"one": ON}}])
def test_a_recipe_keeps_the_begun_reply(tiny_model, tmp_path, keys):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": [ASKED, BEGUN]}))
    data = {"dataset_name": "rows.jsonl", "task_kwargs": None, "eval_size": 0, "prompt_format": "chat"}
    recipe = build_recipe(*read_settings(write_recipe(tmp_path, tiny_model, **data, **keys)))
    assert recipe.load_data()[0][0]["prompt"] == [ASKED, BEGUN] and recipe.args.chat_template_kwargs == ON
