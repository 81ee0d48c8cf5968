import json

import datasets
import pytest

from trl_multiadv.data.loading import DataArguments, load_splits


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def numbered(count, start=0):
    return [{"prompt": f"q{number}", "answer": str(number)} for number in range(start, start + count)]


@pytest.fixture
def load(tmp_path):
    def load(rows, required=None, **options):
        arguments = DataArguments(dataset_name=write(tmp_path / "rows.jsonl", rows), **options)
        return load_splits(arguments, required_columns=required or {})

    return load


@pytest.mark.parametrize(
    ("row", "options", "prompt"),
    [
        ({"prompt": "a"}, {}, [user("a")]),
        ({"prompt": 7}, {"system_prompt": "s"}, [system("s"), user("7")]),
        ({"prompt": "[1, 2]"}, {}, [user("[1, 2]")]),
        ({"Question": "a", "prompt": "old"}, {"prompt_column": "question"}, [user("a")]),
        ({"prompt": "a"}, {"system_prompt": "s", "prompt_format": "plain"}, "s\n\na"),
        ({"prompt": [system("own"), user("a")]}, {"system_prompt": "s"}, [system("own"), user("a")]),
        ({"prompt": "a", "role": "r"}, {"system_prompt": "s", "system_column": "role"}, [system("r"), user("a")]),
        ({"extra_info": {"question": "a"}}, {"prompt_column": "question"}, [user("a")]),
        (
            {"prompt": "a", "answer": "7"},
            {"prompt_template": r"{prompt} \boxed{answer} \boxed{{}}"},
            [user(r"a \boxed{answer} \boxed{}")],
        ),
        ({"prompt": json.dumps([user("a")])}, {}, [user("a")]),
        ({"prompt": [{"from": "human", "value": "a"}]}, {}, [user("a")]),
        ({"prompt": [{**user("a"), "name": None}]}, {}, [user("a")]),
        ({"prompt": [system("s"), user("a")]}, {"prompt_template": "Q: {prompt}"}, [system("s"), user("Q: a")]),
        (
            {"q": "{n}", "n": 1.5, "tests": ["x", "y"]},
            {"prompt_template": r'{q} {n} {tests} \boxed{} {{q}} {"a": 1}'},
            [user(r'{n} 1.5 ["x", "y"] \boxed{} {q} {"a": 1}')],
        ),
    ],
)
def test_prompt(load, row, options, prompt):
    assert load([row], **options)[0][0]["prompt"] == prompt


def test_columns_are_renamed_swapped_and_taken_from_nested_ones(load):
    mapping = {"prompt": "answer", "answer": "prompt", "meta.level": "level"}
    train, _ = load([{"prompt": "4", "answer": "2+2?", "meta": {"level": 3}}], column_mapping=mapping)
    assert train[0] == {"prompt": [user("2+2?")], "answer": "4", "meta": {"level": 3}, "level": 3}


def test_verl_ground_truth_fills_the_answer_columns_that_are_absent(load):
    train, _ = load([{"prompt": [user("a")], "reference": "own", "reward_model": {"ground_truth": "007"}}])
    assert (train[0]["answer"], train[0]["reference"]) == ("007", "own")


def test_toolrl(shared_data):
    arguments = DataArguments(dataset_name=str(shared_data / "toolrl" / "test.parquet"))
    train, held_out = load_splits(arguments, required_columns={"reference": "format"})
    assert (len(train), held_out) == (80, None)
    assert all(row["reference"] == row["reward_model"]["ground_truth"] for row in train)
    assert [message["role"] for message in train[0]["prompt"]] == ["system", "user"]


def test_a_column_named_like_a_keyword_of_trl_is_left_out_or_refused(load, caplog):
    rows = [{"prompt": "a", "completions": "x", "completion": "y"}]
    assert load(rows)[0].column_names == ["prompt"]
    assert "TRL uses the name 'completions'" in caplog.text
    with pytest.raises(ValueError, match=r"column_mapping: \{completion: my_completion\}"):
        load(rows, required={"completion": "match"})
    assert load(rows, column_mapping={"completion": "gold"})[0][0]["gold"] == "y"


def test_held_out_rows_depend_on_neither_order_nor_cap_nor_system_prompt(load):
    train, held_out = load(numbered(50), eval_size=0.2)
    capped, again = load(numbered(50)[::-1], eval_size=10, max_train_samples=5, system_prompt="s")
    assert (len(train), len(held_out), len(capped)) == (40, 10, 5)
    assert set(held_out["answer"]) == set(again["answer"])
    assert not set(held_out["answer"]) & set(train["answer"])


def test_copies_of_a_prompt_stay_on_one_side(load):
    train, held_out = load(numbered(10) * 3, eval_size=6)
    assert (len(train), len(held_out)) == (24, 2)
    assert not set(held_out["answer"]) & set(train["answer"])


def test_a_folder_has_splits_and_is_found_beside_the_recipe(tmp_path, caplog):
    (tmp_path / "my-rows").mkdir()
    write(tmp_path / "my-rows" / "train.jsonl", numbered(8))
    write(tmp_path / "my-rows" / "val.jsonl", numbered(4, start=7))

    def sizes(**options):
        splits = load_splits(DataArguments(dataset_name="my-rows", **options), required_columns={}, base=tmp_path)
        return [split and len(split) for split in splits]

    assert sizes() == [8, 3]
    assert "1 held-out prompts" in caplog.text
    assert sizes(eval_size=2, max_train_samples=3) == [3, 2]
    assert sizes(eval_size=0) == [8, None]
    assert sizes(dataset_train_split="val") == [4, None]
    with pytest.raises(ValueError, match=r"Every held-out prompt of .*train.jsonl also occurs in the training data"):
        sizes(eval_dataset_name="my-rows/train.jsonl")
    with pytest.raises(ValueError, match=r"no split 'vall' for dataset_test_split\. Did you mean 'val'"):
        sizes(dataset_test_split="vall")


def test_a_hub_id_goes_to_datasets_with_its_configuration(monkeypatch):
    def load_dataset(name, config):
        if (name, config) != ("org/sums", "main"):
            raise ConnectionError("not found")
        return {"train": datasets.Dataset.from_list(numbered(3)), "test": datasets.Dataset.from_list(numbered(2, 3))}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    train, held_out = load_splits(DataArguments("org/sums", "main"), required_columns={"answer": "correct"})
    assert (list(train["answer"]), list(held_out["answer"])) == (["0", "1", "2"], ["3", "4"])
    with pytest.raises(ValueError, match=r"no file or folder at .*On the hub: not found"):
        load_splits(DataArguments("org/other"), required_columns={})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_size": 3}, "leaves nothing to train on"),
        ({"eval_size": 1.5}, "eval_size must be"),
        ({"eval_size": "10%"}, "eval_size must be"),
        ({"max_train_samples": 0}, "max_train_samples must be"),
        ({"prompt_format": "caht"}, "Did you mean 'chat'"),
        ({"prompt_template": "Solve it."}, "must name a column"),
        ({"prompt_template": "{promt}"}, "no column 'promt'.*Did you mean 'prompt'"),
        ({"prompt_template": {"prompt": None}}, "put it in quotes"),
        ({"column_mapping": "a=b"}, "not valid JSON"),
        ({"column_mapping": {"anser": "gold"}}, "which column_mapping needs. Did you mean 'answer'"),
        ({"column_mapping": {"prompt": "gold", "answer": "gold"}}, "two columns the name 'gold'"),
    ],
)
def test_bad_option(load, options, message):
    with pytest.raises(ValueError, match=message):
        load(numbered(3), **options)


def test_a_row_without_an_answer_is_kept_with_a_warning(load, caplog):
    train, _ = load([*numbered(2), {"prompt": "Total"}], required={"answer": "correct"})
    assert list(train["answer"]) == ["0", "1", None]
    assert "line 3: column 'answer', which reward 'correct' needs, is empty (in 1 of 3 rows)" in caplog.text


def assistant(content):
    return {"role": "assistant", "content": content}


CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": "add", "arguments": {}}}],
}
RESULT = {"role": "tool", "content": "17"}


@pytest.mark.parametrize(
    ("messages", "options", "prompt"),
    [
        ([user("q"), assistant("17")], {}, [user("q")]),
        ([user("a"), assistant("b"), user("q"), assistant("17")], {}, [user("a"), assistant("b"), user("q")]),
        ([system("s"), user("q"), assistant("So"), assistant("17"), system("end")], {}, [system("s"), user("q")]),
        ([user("q"), CALL], {}, [user("q")]),
        ([user("q"), CALL, RESULT, assistant("17")], {}, [user("q")]),
        ([user("q"), CALL, RESULT], {}, [user("q"), CALL, RESULT]),
        ([system("q"), assistant("17")], {}, [system("q")]),
        ([{"from": "human", "value": "q"}, {"from": "gpt", "value": "17"}], {}, [user("q")]),
        ([user("q"), {"role": "Model", "content": "17"}], {}, [user("q")]),
        ([{"role": " User", "content": "q"}, {"role": "ASSISTANT", "content": "17"}], {}, [user("q")]),
        (json.dumps([user("q"), assistant("17")]), {"prompt_format": "plain"}, "q"),
        ([user("q"), assistant("17")], {"prompt_template": "Q: {messages}"}, [user("Q: q")]),
    ],
)
def test_a_conversations_answer_is_not_in_its_prompt(load, messages, options, prompt):
    assert load([{"messages": messages}], prompt_column="messages", **options)[0][0]["prompt"] == prompt


def test_dropped_answers_are_counted_and_one_without_a_question_is_refused(load, caplog):
    load([{"prompt": [user("a")]}, *[{"prompt": [user("b"), assistant("c")]}] * 2])
    assert "line 2: the conversation ends with its answer" in caplog.text and "(2 rows)" in caplog.text
    for messages in ([assistant("17")], [user(" "), assistant("17")]):
        with pytest.raises(ValueError, match="line 1: the conversation has an answer but no question"):
            load([{"prompt": messages}])


COPIES = {
    "space": lambda text: f"{text} ",
    "spacing": lambda text: "\u200b" + text.replace(" + ", "+").replace(" ", "\u00a0\r\n"),
    "case": str.upper,
    "typography": lambda text: text.replace("'", "’").replace("é", "e\u0301").replace("?", "？"),
    "answer": lambda text: [user(text), assistant("That makes 5.")],
    "parts": lambda text: [system("s"), user([{"type": "text", "text": text}])],
}


@pytest.mark.parametrize("kind", COPIES)
def test_near_copies_of_a_question_stay_on_one_side(load, tmp_path, caplog, kind):
    first = [{"prompt": f"What's René's {number} + 1?", "answer": number} for number in range(20)]
    second = [{**row, "prompt": COPIES[kind](row["prompt"])} for row in first]
    train, held_out = load(first + second, eval_size=10)
    assert (len(train), len(held_out)) == (30, 10 if kind == "parts" else 5)  # Those have a system message.
    assert not set(held_out["answer"]) & set(train["answer"])
    _, held_out = load(first[:3], eval_dataset_name=write(tmp_path / "test.jsonl", second[:5]))
    assert list(held_out["answer"]) == [3, 4]
    assert "3 held-out prompts" in caplog.text


def test_rows_without_copies_are_held_out_as_in_stored_runs(load):
    rows = [{"prompt": f"What is {number} + 1?", "answer": number} for number in range(20)]
    assert list(load(rows, eval_size=5)[1]["answer"]) == [7, 8, 9, 15, 17]


def test_messages_in_another_form_are_held_out_as_in_stored_runs(load):
    rows = [{"prompt": [user([{"type": "text", "text": f"What is {n} + 1?"}])], "answer": n} for n in range(20)]
    _, held_out = load(rows, eval_size=5)
    assert list(held_out["answer"]) == [3, 9, 13, 16, 19]
    assert held_out[0]["prompt"] == [user(f"What is {held_out[0]['answer']} + 1?")]


@pytest.mark.parametrize(("rows", "held"), [(63, 0), (64, 16), (320, 32), (2000, 128)])
def test_data_that_can_spare_prompts_holds_some_out(tmp_path, rows, held):
    arguments = DataArguments(dataset_name=write(tmp_path / "rows.jsonl", numbered(rows)))
    train, held_out = load_splits(arguments, required_columns={}, spare=True)
    assert (len(train), len(held_out or ())) == (rows - held, held)


def test_a_repeated_question_is_held_out_once(load, tmp_path, caplog):
    test = write(tmp_path / "test.jsonl", [{**row, "id": n} for n, row in enumerate(numbered(5, start=50) * 8)])
    assert list(load(numbered(4), eval_dataset_name=test)[1]["answer"]) == [row["answer"] for row in numbered(5, 50)]
    assert "The 40 held-out rows" in caplog.text and "copies of 5 prompts" in caplog.text
    assert len(set(load(numbered(4), eval_dataset_name=test, eval_size=3)[1]["answer"])) == 3


def test_another_system_message_or_image_makes_another_question(load, tmp_path):
    rows = [{"prompt": [system(rule), user("Go.")], "image": image} for rule in "ab" for image in "cd"]
    assert len(load(numbered(4), eval_dataset_name=write(tmp_path / "test.jsonl", rows * 2))[1]) == 4
