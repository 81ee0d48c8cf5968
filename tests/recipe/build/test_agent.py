import shutil
from pathlib import Path

import pytest

from docs.examples.lock.prepare import make_tokenizer, prepare
from trl_multiadv.recipe import compare_recipe, evaluate_recipe, run_recipe
from trl_multiadv.recipe.build.loading import build_recipe, read_settings
from trl_multiadv.runs.reward_log import read_groups

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore:You are using 'environment_factory'"),
    pytest.mark.xdist_group("agent"),
]

EXAMPLE = Path(__file__).parents[3] / "docs/examples/lock"
OWN = '''
def press(key: str) -> str:
    """Press a key.

    Args:
        key: The key.
    """
    return "b"
def undocumented(key: str): ...
def pressed(completions, **kwargs):
    return [sum(turn == {"role": "tool", "name": "press", "content": "b"} for turn in each) for each in completions]
class Silent:
    def reset(self, **row): ...
class Slow(Silent):
    async def get_reward(self):
        return 0.25
def make_slow():
    return Slow()
class NoReset: ...
class Picky:
    def reset(self, prompt): ...
class Helpful(Silent):
    def helper(self): ...
class Needy(Silent):
    def __init__(self, size): ...
'''
TOOLS_ONLY = {"environment": None, "tools": ["own.py:press"], "rewards": [{"use": "own.py:pressed"}]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lock")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    (folder / "own.py").write_text(OWN)
    prepare(folder / "runs/lock-start", steps=40)
    return folder


@pytest.fixture
def small(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    return {"max_steps": 1, "per_device_train_batch_size": 8, "eval_size": 2, "output_dir": tmp_path / "run"}


def test_the_example_trains_with_credit_per_turn_and_is_scored_again(small):
    results = run_recipe("lock.yaml", small, quiet=True)
    assert list(results["after"]) == ["right", "opened"] and results["after"]["right"]["mean"] > 0
    groups = list(read_groups(small["output_dir"]))
    assert groups[0]["weights"] == {"right": 1, "opened": 0.5}
    assert any(len(set(turns)) > 2 for group in groups for turns in group["turns"]["advantages"])
    again = evaluate_recipe(model=small["output_dir"])
    assert again["sampled"]["rewards"]["right"]["mean"] == results["after"]["right"]["mean"]


def test_tools_are_run_in_a_comparison(small, tmp_path):
    """The rows share one prompt, and without an environment nothing else tells them apart."""
    (tmp_path / "other.jsonl").write_text('{"prompt": "Open"}')
    changes = TOOLS_ONLY | {"eval_dataset_name": str(tmp_path / "other.jsonl"), "eval_size": 1}
    summary = compare_recipe("lock.yaml", ["rloo"], [0], small | changes, quiet=True)
    assert summary["estimators"]["rloo"]["rewards"]["pressed"]["mean"] > 1


def test_an_environments_reward_can_be_the_only_one(small):
    own = {"environment": "own.py:make_slow", "rewards": None, "reward_weights": [2]}
    summary = compare_recipe("lock.yaml", ["rloo"], [0], small | own, quiet=True)
    assert {name: each["mean"] for name, each in summary["estimators"]["rloo"]["rewards"].items()} == {"Slow": 0.25}
    assert next(read_groups(small["output_dir"] / "rloo/seed-0"))["weights"] == {"Slow": 2}


def test_rows_that_share_a_prompt_are_held_out_by_what_the_environment_reads(small, caplog):
    train, held_out = build_recipe(*read_settings("lock.yaml", small | {"eval_dataset_name": None})).load_data()
    assert (len(train), len(held_out)) == (510, 2) and not set(train["symbols"]) & set(held_out["symbols"])
    build_recipe(*read_settings("lock.yaml", small)).load_data()
    assert "also occur" not in caplog.text


def test_a_task_of_a_mixture_keeps_its_credit_per_turn(small):
    mixture = {"stepwise": {"rewards": ["right"]}, "plain": {}}
    run_recipe("lock.yaml", small | {"mixture": mixture}, quiet=True)
    scored = [group["turns"]["rewards"]["right"][0] for group in read_groups(small["output_dir"])]
    assert {all(value is None for value in turns) for turns in scored} == {False, True}
    assert any(len(turns) > 1 and None not in turns for turns in scored)


def test_an_environments_reward_takes_a_target_and_gates_another(small):
    entries = [{"use": "environment", "at_least": 0.9}, {"use": "length_budget", "max_tokens": 9, "only_if": "Lock"}]
    recipe = build_recipe(*read_settings("lock.yaml", small | {"rewards": entries}))
    assert recipe.args.reward_targets == {"Lock": {"at_least": 0.9}}
    assert [reward.needs_environments for reward in recipe.rewards] == [True, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tools": ["own.py:pres"]}, "tools: own.py has no function 'pres'. Did you mean 'press'"),
        ({"tools": ["own.py:undocumented"]}, "tools: undocumented cannot be described to the model.*no docstring"),
        ({"tools": ["own.py:Silent"]}, "Silent is not a function"),
        ({"tools": ["own.py:press"]}, "Two tools are named 'press'"),
        ({"environment": "own.py:NoReset"}, "NoReset needs a method `reset"),
        ({"environment": "own.py:Needy"}, "callable without arguments.*'size'"),
        ({"environment": "own.py:Helpful"}, "Helpful.helper cannot be described.*begin its name with _"),
        ({"environment": "own.py:Silent"}, r"Reward 2 \(opened\): The environment Silent has no method `get_reward`"),
        ({"environment": "own.py:Silent", "rewards": None}, "needs 'rewards'"),
        ({"environment": None}, r"Reward 1 \(right\): The function takes `environments`"),
        ({"environment": None, "rewards": [{"use": "environment"}]}, "The recipe has no `environment`"),
        (TOOLS_ONLY | {"environment": "own.py:Picky"}, "Picky.reset is given each column.*'symbols'"),
        ({"prompt_format": "plain"}, "Remove prompt_format: plain"),
        ({"rewards": [{"use": "lock.py:right_key", "per": "turns"}]}, "Did you mean 'turn'"),
        ({"rewards": [{"use": "math_accuracy", "per": "turn"}]}, "math_accuracy scores a whole completion"),
        ({"rewards": [{"use": "environment", "wieght": 2}]}, "Did you mean 'weight'"),
        ({"importance_sampling_level": "sequence"}, "have reward 'right' return each completion's sum"),
    ],
)
def test_mistakes_surface_before_the_model_loads(small, changes, message):
    with pytest.raises(ValueError, match=message):
        run_recipe("lock.yaml", small | changes | {"model_name_or_path": "no-such-model/"})


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("chat_template", "{{ messages[0].content }}", "does not write tool calls"),
        ("response_template", None, "TRL cannot read the tool calls"),
    ],
)
def test_a_model_that_cannot_call_tools_is_refused_without_its_weights(small, tmp_path, setting, value, message):
    tokenizer = make_tokenizer()
    setattr(tokenizer, setting, value)
    tokenizer.save_pretrained(tmp_path / "model")
    shutil.copy("runs/lock-start/model/config.json", tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        run_recipe("lock.yaml", small | {"model_name_or_path": tmp_path / "model"})
