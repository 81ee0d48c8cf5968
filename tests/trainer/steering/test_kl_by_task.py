import pytest
from datasets import Dataset
from peft import LoraConfig

from tests.recipe.support import write_recipe
from tests.trainer.helpers import logged, make_trainer, trained
from trl_multiadv.recipe import evaluate_recipe, run_recipe

ROWS = Dataset.from_list(
    [{"prompt": f"{n}{task[0] * 4}", "task": task} for n in range(48) for task in ("learn", "chat")]
)
TASKS = {
    "dataset": ROWS,
    "task_column": "task",
    "task_shares": {"learn": 1, "chat": 1},
    "per_device_eval_batch_size": 128,
}


def low(completion_ids, task, **_):
    return [
        sum(t < 50 for t in ids) / len(ids) if own == "learn" else None
        for ids, own in zip(completion_ids, task, strict=True)
    ]


@pytest.mark.parametrize("optim", ["adamw_torch", pytest.param("adafactor", marks=pytest.mark.long)])
def test_one_task_stays_as_it_was_while_another_is_learned(tiny_model, tmp_path, optim):
    options = TASKS | {
        "rewards": [low],
        "max_steps": 30,
        "per_device_train_batch_size": 32,
        "optim": optim,
        "learning_rate": 5e-3,
    }
    free, held = (trained(tiny_model, tmp_path, kl_at_most={"chat": budget}, **options) for budget in (100, 0.02))
    assert (
        held.ensured["met"]
        and held.ensured["validation"]["kl/chat"] < 0.02 < 0.1 < free.ensured["validation"]["kl/chat"]
    )
    assert sum(logged(held, "rewards/low/mean")[-5:]) / 5 > 0.65 and held.beta == 0


def test_with_lora_there_is_no_second_model_and_dynamic_sampling_works(tiny_model, tmp_path):
    options = {"kl_at_most": {"chat": 1e-9}, "dynamic_sampling": True, "ensure_targets": False, "max_steps": 3}
    trainer = trained(tiny_model, tmp_path, [low], extra={"peft_config": LoraConfig()}, **TASKS | options)
    assert trainer.ref_model is None and list(trainer.model.peft_config) == ["default"]
    assert logged(trainer, "rewards/kl/chat/mean")[0] == 0 < logged(trainer, "rewards/kl/chat/mean")[-1]


def test_a_recipe_reports_it_on_held_out_prompts_of_a_task_without_rewards(tiny_model, tmp_path, caplog):
    mixture = {"sums": {}, "chat": {"dataset_name": "task:complaints", "rewards": [], "share": 0.5}}
    recipe = write_recipe(tmp_path, tiny_model, mixture=mixture, ensure_targets_steps=0, eval_greedy=False)
    with pytest.raises(ValueError, match=r"'chat' has no reward.*kl_at_most"):
        run_recipe(recipe)
    results = run_recipe(recipe, {"kl_at_most": "{chat: 5}"})
    assert list(results["by_task"]["chat"]["after"]) == ["kl"]
    assert 0 < results["targets"]["kl/chat"]["mean"] == results["by_task"]["chat"]["after"]["kl"]["mean"]
    assert evaluate_recipe(model=tmp_path / "run")["sampled"] and "returned None" not in caplog.text


@pytest.mark.parametrize(
    ("budgets", "message"), [({"chta": 1}, "Did you mean 'chat'"), ({"chat": 0}, "must be above 0")]
)
def test_a_bad_budget_is_refused_before_the_model_loads(tmp_path, budgets, message):
    with pytest.raises(ValueError, match=message):
        make_trainer("no-such-model", tmp_path, kl_at_most=budgets, **TASKS)
