import json

import pandas as pd
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from builders.tokenizer import CHAT_TEMPLATE, tiny_tokenizer
from tests import dumps
from tests.dumps import GROUPS
from tests.trainer.helpers import Recorder, completions_in, logged, make_config, weights_of
from trl_multiadv import compute_advantages, rewards
from trl_multiadv.runs import reward_log

TOKENIZER = tiny_tokenizer()
STORED = [rewards.stored("x"), rewards.stored("y")]


def chat(text, system=None):
    return [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]


@pytest.fixture
def make(tiny_model, tmp_path):
    def make(dump, functions=STORED, dataset=None, extra=None, model=tiny_model, folder="run", **options):
        defaults = {"max_steps": -1, "num_train_epochs": 1, "per_device_train_batch_size": 4, "estimator": "dvao"}
        args = make_config(tmp_path / folder, recorded_rollouts=dump, **defaults | options)
        return Recorder(model, functions, args, dataset, **extra or {})

    return make


def rows_of(trainer):
    """Each row that was trained on: its prompt, its completion and its advantage."""
    trainer.train()
    return [
        (TOKENIZER.decode(prompt[mask.bool()]), TOKENIZER.decode(ids), advantage.item())
        for batch in trainer.batches
        for prompt, mask, ids, advantage in zip(
            batch["prompt_ids"], batch["prompt_mask"], completions_in(batch), batch["advantages"], strict=True
        )
        if ids
    ]


def expected_rows(groups=GROUPS):
    return [
        (prompt, f"{text}<eos>", pytest.approx(advantage, abs=1e-6))
        for prompt, rows in groups
        for (text, *_), advantage in zip(
            rows, compute_advantages([[row[1:] for row in rows]], "dvao")[0].tolist(), strict=True
        )
    ]


def test_an_epoch_trains_on_each_completion_once_with_its_whole_groups_advantage(make, tmp_path):
    calls = []

    def x(**_):
        raise AssertionError("its scores are stored")

    def length(completions, gts, answer, log_metric, **_):
        calls.extend(completions)
        log_metric("asked", len(completions))
        assert gts == answer
        return [len(text) for text in completions]

    dump = dumps.verl(tmp_path / "dump", [*GROUPS, ("alone", [("z", 1.0, 1.0)])])
    options = {"reward_weights": [1, 1, 0], "log_reward_text": True, "log_completions": True, "logging_steps": 3}
    trainer = make(dump, [x, STORED[1], length], per_device_train_batch_size=6, num_generations=2, **options)
    assert sorted(rows_of(trainer)) == sorted(expected_rows(), key=lambda row: row[:2])
    assert len(calls) == 16 and logged(trainer, "asked")
    assert logged(trainer, "rewards/y/mean") == [pytest.approx(17.5 / 15)]
    assert logged(trainer, "rewards/x/missing") == [0]
    assert "1 of the 4 recorded groups have one completion" in (tmp_path / "run" / "warnings.json").read_text()
    logs = {each["prompt"]: each for each in reward_log.read_groups(tmp_path / "run")}
    assert len(list(reward_log.read_groups(tmp_path / "run"))) == 3
    assert logs["one"]["rewards"] == {"x": [1, 0, 0], "y": [0.5, 0.25, None], "length": [1, 2, 3]}
    assert (logs["one"]["lengths"], logs["one"]["completions"]) == ([2, 3, 4], ["a", "bb", "ccc"])


def log_probability(model, prompt, completion):
    ids = torch.tensor([TOKENIZER.encode(prompt + completion)])
    return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[len(prompt) - 1 :].sum().item()


@pytest.mark.parametrize("lora", [False, True])
def test_the_loss_is_the_mean_squared_error_against_the_starting_model(make, tmp_path, tiny_model, lora):
    extra = {"peft_config": LoraConfig(target_modules="all-linear")} if lora else {}
    options = {"per_device_train_batch_size": 10, "gradient_accumulation_steps": 2, "use_fast_path": lora}
    trainer = make(dumps.log(tmp_path / "dump"), extra=extra, beta=0.7, max_steps=1, **options)
    torch.manual_seed(0)
    for parameter in filter(lambda each: each.requires_grad, trainer.model.parameters()):
        parameter.data += 0.05 * torch.randn_like(parameter)
    start = AutoModelForCausalLM.from_pretrained(tiny_model)
    errors = [
        0.7 * (log_probability(trainer.model, *row) - log_probability(start, *row)) - advantage.expected
        for *row, advantage in expected_rows()
    ]
    trainer.train()
    assert logged(trainer, "loss") == [pytest.approx(sum(error**2 for error in errors) / 16, rel=1e-3)]


def test_training_reaches_the_minimum(make, tmp_path, tiny_model):
    dump = dumps.log(tmp_path / "dump", [("q", [("a", 1.0, 0.0), ("b", 0.0, 0.0)])])
    trainer = make(dump, estimator="dr_grpo", beta=0.5, max_steps=40, learning_rate=2e-3, logging_steps=40)
    trainer.train()
    start = AutoModelForCausalLM.from_pretrained(tiny_model)
    moved = [
        log_probability(trainer.model, "q", text) - log_probability(start, "q", text) for text in ("a<eos>", "b<eos>")
    ]
    assert moved == pytest.approx([1, -1], abs=0.1)


def test_only_a_finished_completion_gets_the_end_token(make, tmp_path):
    texts = ["ab", "cd", "efgh", "ijklmn", "o<eos>\n", "", "none"]
    rows = [(text, *[None if text == "none" else float(index)] * 2) for index, text in enumerate(texts)]
    dump = dumps.lists(tmp_path / "a", [("q", rows)], finish_reasons=[["stop", "length", *[None] * 5]])
    assert [row[1] for row in rows_of(make(dump))] == ["ab<eos>", "cd", "efgh", "ijkl", "o<eos>", "<eos>"]
    masked = make(dump, mask_truncated_completions=True)
    assert [row[1] for row in rows_of(masked)] == ["ab<eos>", "o<eos>", "<eos>"]


@pytest.mark.parametrize(
    ("recorded", "dataset", "sent"),
    [
        (chat("hi"), None, "u:hi<eos>a:"),
        ("hi", None, "hi"),
        ("u:hia:", None, "u:hi<eos>a:"),
        ("s:Be brief.<eos>u:hi<eos>a:", None, "s:Be brief.<eos>u:hi<eos>a:"),
        ("system\nBe brief.\nuser\nhi\nassistant\n", None, "s:Be brief.<eos>u:hi<eos>a:"),
        ("u:1a:2u:3a:", [*chat("1"), {"role": "assistant", "content": "2"}, *chat("3")], "u:1<eos>a:2<eos>u:3<eos>a:"),
        ("hi", chat("hi", "Be brief."), "s:Be brief.<eos>u:hi<eos>a:"),
    ],
)
def test_a_prompt_is_sent_as_this_model_would_get_it(make, tmp_path, recorded, dataset, sent):
    dump = dumps.verl(tmp_path / "dump", [(recorded, GROUPS[1][1])])
    trainer = make(dump, dataset=dataset and Dataset.from_list([{"prompt": dataset}]))
    assert {row[0] for row in rows_of(trainer)} == {sent}


def test_a_message_is_written_and_ended_as_the_template_does_it(make, tiny_model, tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = CHAT_TEMPLATE.replace(
        "{{ message.content }}<eos>", "{{ message.why }}{{ message.content }}<unk>"
    )
    turns = [[{"role": "assistant", "content": "a", "why": "b"}], [{"role": "assistant", "content": "c"}]]
    dump = dumps.verl(tmp_path / "dump", [(chat("q"), [(turn, 1.0, 0.0) for turn in turns])])
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    model.generation_config.eos_token_id = [1, 2]
    trainer = make(dump, extra={"processing_class": tokenizer}, model=model)
    assert [row[1] for row in rows_of(trainer)] == ["ba<unk>", "c<unk>"]


def test_columns_come_from_the_dataset_and_held_out_prompts_are_left_out(make, tmp_path):
    def hinted(prompts, hint, log_extra, **_):
        log_extra("hint", hint)
        assert [prompt[-1]["content"][0] for prompt in prompts] == hint
        return [0.0] * len(hint)

    dump = dumps.lists(tmp_path / "dump", column="problem")
    dataset = Dataset.from_list([{"prompt": chat(text), "hint": text[0], "completions": []} for text in ("one", "two")])
    held_out = Dataset.from_list([{"prompt": chat(" Two", "Be brief."), "hint": " "}])
    options = {"per_device_train_batch_size": 8, "per_device_eval_batch_size": 4, "log_completions": True}
    trainer = make(dump, [*STORED, hinted], dataset, {"eval_dataset": held_out}, **options)
    assert {row[0] for row in rows_of(trainer)} == {"u:one<eos>a:"}
    figures = trainer.evaluate()
    assert figures["eval_rewards/x/mean"] is None and figures["eval_rewards/hinted/mean"] == 0
    with pytest.raises(ValueError, match="3 of the 3 recorded groups have a prompt that is not in the dataset"):
        make(dump, [hinted], Dataset.from_list([{"prompt": "other", "hint": "o"}]))


def test_the_table_is_saved_when_text_meets_messages(make, tmp_path):
    rows = [("a", 1.0, 0.0), ("b", 0.0, 1.0)]
    dump = dumps.verl(tmp_path / "dump", [("u:one<eos>a:", rows), ("[Q] two [A]", rows)])
    held_out = Dataset.from_list([{"prompt": chat("three")}, {"prompt": chat("four")}])
    options = {"log_completions": True, "per_device_eval_batch_size": 2, "num_generations_eval": 1}
    trainer = make(dump, extra={"eval_dataset": held_out}, **options)
    trainer.train()
    saved = tmp_path / "run" / "completions" / "completions_00001.parquet"
    prompts = list(map(json.loads, sorted(pd.read_parquet(saved)["prompt"])))
    assert prompts == ["[Q] two [A]"] * 2 + [chat("one")] * 2
    trainer.evaluate()
    assert len(pd.read_parquet(saved)) == 2


def test_a_credential_in_the_dump_is_not_logged(make, tmp_path, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", secret := "open-sesame")
    dump = dumps.verl(tmp_path / "dump", [(f"q {secret}", [(f"a {secret}", 1.0, 0.0), ("b", 0.0, 1.0)])])
    make(dump, log_completions=True, log_reward_text=True).train()
    table = pd.read_parquet(tmp_path / "run" / "completions").to_json()
    for text in table, (tmp_path / "run" / "reward_log.jsonl").read_text():
        assert secret not in text and "q <REDACTED>" in text and "a <REDACTED>" in text


def test_a_held_out_question_is_found_in_an_unknown_template(make, tmp_path):
    dump = dumps.verl(tmp_path / "dump", [(f"[Q] {prompt} [A]", rows) for prompt, rows in GROUPS])
    held_out = Dataset.from_list([{"prompt": chat(text)} for text in ("three", "on")])
    assert {row[0] for row in rows_of(make(dump, extra={"eval_dataset": held_out}))} == {"[Q] one [A]", "[Q] two [A]"}


def test_a_bare_question_is_found_within_a_held_out_prompt(make, tmp_path):
    held_out = Dataset.from_list([{"prompt": chat(f"Solve {text}, please.")} for text in ("three", "on")])
    trainer = make(dumps.lists(tmp_path / "dump"), extra={"eval_dataset": held_out})
    assert {row[0] for row in rows_of(trainer)} == {"u:one<eos>a:", "u:two<eos>a:"}


@pytest.mark.parametrize("write", [dumps.swift, dumps.prime_rl])
def test_other_trainers_dumps_give_the_same_advantages(make, tmp_path, write):
    rows = sorted(rows_of(make(write(tmp_path / "dump"))), key=lambda row: row[1])
    assert [row[1:] for row in rows] == sorted((row[1:] for row in expected_rows()), key=lambda row: row[0])


def test_a_model_built_in_memory_needs_a_folder_or_an_adapter(make, tmp_path, tiny_model):
    model, dump = AutoModelForCausalLM.from_pretrained(tiny_model), dumps.log(tmp_path / "dump")
    model.config.name_or_path = ""
    with pytest.raises(ValueError, match="Save it with save_pretrained"):
        make(dump, model=model, extra={"processing_class": TOKENIZER})
    extra = {"processing_class": TOKENIZER, "peft_config": LoraConfig(target_modules="all-linear")}
    assert len(rows_of(make(dump, model=model, extra=extra))) == 16


def test_a_batch_is_only_as_wide_as_its_own_groups_and_tasks_are_logged(make, tmp_path):
    dump = dumps.log(tmp_path / "dump", task="sums")
    trainer = make(dump, shuffle_dataset=False, task_column="task", log_rewards=False)
    rollout, _ = trainer._pipeline.source.rollouts([], torch.ones(2))
    assert rollout.grouped_rewards.shape == (2, 3, 2)
    trainer.train()
    assert logged(trainer, "tasks/sums/x") == [0.25, 0.5, 0.5, 0.25]


def test_a_resumed_run_is_the_same_run(make, tmp_path):
    dump = dumps.trl(tmp_path / "dump")
    options = {"max_steps": 8, "steps_per_generation": 2, "per_device_train_batch_size": 3, "num_generations": 2}
    whole = make(dump, estimator="gdpo", save_strategy="steps", save_steps=3, **options)
    rows = rows_of(whole)
    assert [row[:2] for row in rows[:6]] != [row[:2] for row in rows[16:]]
    log = (tmp_path / "run" / reward_log.FILE_NAME).read_text()
    for step in (3, 6):
        resumed = make(dump, estimator="gdpo", **options)
        resumed.train(str(tmp_path / "run" / f"checkpoint-{step}"))
        assert torch.equal(weights_of(resumed), weights_of(whole))
        assert (tmp_path / "run" / reward_log.FILE_NAME).read_text() == log


CURRICULUM = {"y": {"type": "curriculum", "after": "x", "threshold": 0.5}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_targets": {"x": {"at_least": 0.5}}}, "cannot take `reward_targets`"),
        ({"dynamic_sampling": True}, "cannot take `dynamic_sampling`"),
        ({"use_vllm": True}, "cannot take `use_vllm`"),
        ({"reward_schedules": CURRICULUM}, "cannot take a curriculum"),
        ({"extra": {"tools": [len]}}, "cannot take `tools`"),
        ({"functions": [rewards.per_turn(rewards.token_count())]}, "per-turn reward"),
        ({"loss_type": "pacs"}, "`loss_type` would have no effect"),
        ({"epsilon": 0.1}, "`epsilon` would have no effect"),
        ({"beta": -1}, "`beta` must be above 0"),
        ({"functions": [rewards.math_accuracy()]}, "Reward 'math_accuracy' needs the column 'answer'"),
        ({"functions": [rewards.only_if(STORED[0], rewards.stored("xx"))]}, "no scores named 'xx'. Did you mean 'x'"),
        ({"folder": "dump"}, "Choose another output_dir"),
    ],
)
def test_refusals_come_before_the_model_loads(make, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make(dumps.log(tmp_path / "dump"), model="no/such-model", **options)


def test_a_dump_that_stalls_is_not_blamed_on_the_model(make, tmp_path, caplog):
    lively = [(f"a{n}", [("b", 0.0, 0.0), ("c", 1.0, 1.0)]) for n in range(8)]
    stuck = [(f"b{n}", [("b", 0.0, 0.0)] * 2) for n in range(40)]
    dump = dumps.verl(tmp_path / "dump", lively + stuck)
    trainer = make(dump, per_device_train_batch_size=16, shuffle_dataset=False)
    trainer.train()
    assert trainer.state.global_step == 6
    assert "stopped exploring" not in caplog.text
