"""What every built-in reward promises."""

import pickle

import pytest

from trl_multiadv import rewards

TOOL = '<think>.</think><tool_call>{"name": "f", "parameters": {}}</tool_call>'


def approve(prompt, completion, requirement):
    return completion == requirement


def full_marks(messages):
    return '{"score": 10}'


# name: (factory arguments, a top-scoring completion, its row)
CASES = {
    "checklist": ([approve], "hi", {"checklist": ["hi"]}),
    "citations": ([], "So [1]", {"sources": ["text"]}),
    "code_bug_free": ([], "```\nx = 1\n```", {"tests": ["assert x == 2"]}),
    "code_tests": ([], "```\nx = 1\n```", {"tests": ["assert x == 1"]}),
    "json_field": (["a"], '{"a": 1}', {"answer": "1"}),
    "json_schema": ([], "1", {"schema": {"type": "number"}}),
    "judge": ([full_marks], "hi", {}),
    "length_budget": ([4], "", {}),
    "math_accuracy": ([], "7", {"answer": 7}),
    "only_if": ([rewards.length_budget(4), rewards.math_accuracy()], "7", {"answer": 7}),
    "puzzle_accuracy": ([], "<answer>7</answer>", {"puzzle": {"answer": "7", "metadata": {"source_dataset": "maze"}}}),
    "regex_format": (["^a.b$"], " a\nb ", {}),
    "text_match": ([], "Oslo", {"answer": ["oslo"]}),
    "token_count": ([], "", {}),
    "tool_call_accuracy": ([], TOOL, {"reference": TOOL}),
    "tool_call_format": ([], TOOL, {"reference": TOOL}),
}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in rewards.__all__
        if name not in ("conversation", "per_turn", "reward_model", "split_scores", "stored")
    ],
)
def test_named_picklable_and_at_home_with_plain_and_chat_completions(name):
    arguments, text, row = CASES[name]
    reward = pickle.loads(pickle.dumps(getattr(rewards, name)(*arguments)))
    completions = [
        text,
        [{"role": "assistant", "content": text}],
        [{"role": "assistant", "content": [{"type": "text", "text": text}]}, {"role": "tool", "content": "?"}],
    ]
    prompts = ["?", *[[{"role": "user", "content": "?"}]] * 2]
    columns = {key: [value] * 3 for key, value in {**row, "column": 0, "limits": 0, "pattern": 0}.items()}
    scores = reward(prompts=prompts, completions=completions, completion_ids=[[1]] * 3, trainer_state=None, **columns)
    assert scores == [3 if name == "tool_call_accuracy" else 1] * 3
    assert reward.__name__ == ("length_budget_if_math_accuracy" if name == "only_if" else name)
    assert reward.spec.all_columns == tuple(row)


def test_a_format_that_is_not_met_scores_zero():
    assert rewards.regex_format(r"^\d+$")(completions=["12", "12 apples", "12\n13", ""]) == [1, 0, 0, 0]


def test_a_missing_column_is_named_with_the_nearest():
    with pytest.raises(ValueError, match=r"'math_accuracy' needs the dataset column 'answer'\. Did you mean 'Answers'"):
        rewards.math_accuracy()(completions=["1"], Answers=[1], level=[1])


@pytest.mark.parametrize("stock", [True, False])
def test_rewards_train_and_a_gate_runs_once(stock, tiny_model, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    from trl_multiadv import MultiAdvTrainer

    calls = []

    async def half(completions, **kwargs):
        return [0.5] * len(completions)

    def checklist(completions, **kwargs):
        calls.append("batch")
        return [1.0] * len(completions)

    built_in = rewards.checklist(lambda *question: calls.append(question) or True, requirements=["any"])
    gate = built_in if stock else checklist
    funcs = [rewards.only_if(half, gate), gate, rewards.length_budget(4), rewards.math_accuracy()]
    args = GRPOConfig(
        tmp_path,
        use_cpu=True,
        bf16=False,
        max_steps=1,
        logging_steps=1,
        num_generations=2,
        per_device_train_batch_size=2,
        max_completion_length=4,
        save_strategy="no",
        report_to="none",
    )
    data = Dataset.from_dict({"prompt": ["1+1="], "answer": ["123456789"]})
    trainer_class = GRPOTrainer if stock else MultiAdvTrainer
    trainer = trainer_class(model=str(tiny_model), reward_funcs=funcs, args=args, train_dataset=data)
    trainer.train()
    log = trainer.state.log_history[0]
    names = ["half_if_checklist", "checklist", "length_budget", "math_accuracy"]
    assert [log[f"rewards/{name}/mean"] for name in names] == [0.5, 1, 1, 0]
    assert len(calls) == len(set(calls)) > 0
