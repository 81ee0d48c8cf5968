import re

import pytest
from datasets import Dataset

from tests.recipe.support import write_recipe
from tests.trainer.helpers import logged, low, trained
from trl_multiadv.recipe import run_recipe


def test_a_checkpoints_card_has_the_rewards_once_and_their_names_stay_text(tiny_model, tmp_path):
    def odd(completion_ids, **_):
        return [1.0] * len(completion_ids)

    odd.__name__ = "a|<b>_c"
    options = {"estimator": "dvao", "reward_weights": [0.5, 1], "save_strategy": "steps", "save_steps": 1}
    trainer = trained(tiny_model, tmp_path, (low, odd), **options)
    card = (tmp_path / "README.md").read_text()
    assert card.count("by the dvao estimator") == 1 and "Cite TRL as" in card
    assert f"| low | 0.5 | {logged(trainer, 'rewards/low/mean')[-1]:.3f} |" in card
    assert r"| a\|\<b\>\_c | 1 | 1.000 |" in card


def test_a_folders_name_stays_text_in_the_title(tiny_model, tmp_path):
    trained(tiny_model, tmp_path / "<img src=x>", save_strategy="steps", max_steps=1)
    assert r"# Model Card for \<img src=x\>" in (tmp_path / "<img src=x>/README.md").read_text()


def example_in(folder):
    """The variables that the card's example leaves."""
    card, variables = (folder / "README.md").read_text(), {}
    assert "None" not in card
    exec(re.search(r"^```python\n(.*?)^```", card, re.DOTALL | re.MULTILINE)[1], variables)
    return variables


@pytest.mark.parametrize(("form", "sent"), [("chat", "s:{}<eos>u:{}<eos>a:"), ("plain", "{}\n\n{}")])
@pytest.mark.long
def test_a_recipes_example_runs_with_its_prompt(tiny_model, tmp_path, form, sent):
    system, template = 'Say "\\boxed{}".\n```\nBe brief.', "Sum: {prompt}"
    keys = {"system_prompt": system, "prompt_template": template, "prompt_format": form, "eval_size": 0}
    run_recipe(
        write_recipe(tmp_path, tiny_model, max_steps=1, rewards=[{"use": "regex_format", "pattern": "[a-m]"}], **keys)
    )
    found = example_in(tmp_path / "run")
    assert found["tokenizer"].decode(found["inputs"]["input_ids"][0]) == sent.format(system, template)
    assert any("lora_B" in name and weight.any() for name, weight in found["model"].named_parameters())


def test_the_example_shows_no_rows_data(tiny_model, tmp_path):
    chats = [[{"role": "system", "content": f"private {n}"}, {"role": "user", "content": "private"}] for n in range(4)]
    trainer = trained(tiny_model, tmp_path, dataset=Dataset.from_dict({"prompt": chats}), max_steps=1)
    trainer.save_model()
    trainer.create_model_card(model_name="mine")
    assert example_in(tmp_path)["prompt"] == [{"role": "user", "content": "Your question here"}]
