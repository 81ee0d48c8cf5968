import gzip
import json

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict

from trl_multiadv.data.loading import DataArguments, load_splits

ROWS = [
    {"prompt": "Who is Bond, in digits?", "answer": "007"},
    {"prompt": 'Half; said "née"\non two lines', "answer": "1/2"},
    {"prompt": "Sodium?", "answer": "NA"},
]
CSV = 'prompt,answer\n"Who is Bond, in digits?",007\n"Half; said ""née""\non two lines",1/2\nSodium?,NA\n'
SEMICOLONS = 'prompt;answer\nWho is Bond, in digits?;007\n"Half; said ""née""\non two lines";1/2\nSodium?;NA\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def load(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    arguments = DataArguments(dataset_name=str(path), prompt_format="plain", **options)
    return list(load_splits(arguments, required_columns={"answer": "correct"})[0])


EQUIVALENT = {
    "clean.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "utf16.csv": CSV.encode("utf-16"),
    "semicolons.csv": SEMICOLONS,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t").replace("Half\t", "Half;"),
    "title.csv": "Prompts, answers, and notes, 2026\nPrompt\n\n" + CSV,
    "blank-rows.csv": "\n" + CSV.replace("007\n", "007\n\n,\n  \n") + ",,\n",
    "case.CSV": CSV.replace("prompt,answer", " Prompt ,ANSWER"),
    "joined.csv": CSV.replace("007\n", "007\nprompt,answer\n"),
    "trailing-delimiter.csv": CSV.replace("answer\n", "answer,\n").replace("NA\n", "NA,\n"),
    "pandas-index.csv": pd.DataFrame(ROWS).to_csv(),
    "clean.jsonl": JSONL,
    "bom-crlf.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "case.jsonl": JSONL.replace('"answer"', '"Answer"'),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode(), mtime=0),
    "lines.json": JSONL,
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": json.dumps(pd.DataFrame(ROWS).to_dict("list")),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "clean.parquet": pd.DataFrame(ROWS).to_parquet(),
}


@pytest.mark.parametrize("name", EQUIVALENT)
def test_every_way_of_saving_a_table_gives_the_same_rows(tmp_path, name):
    assert load(tmp_path / name, EQUIVALENT[name]) == ROWS


def test_saved_datasets_and_folders_of_shards(tmp_path):
    Dataset.from_list(ROWS).save_to_disk(tmp_path / "one")
    DatasetDict(train=Dataset.from_list(ROWS), test=Dataset.from_list([ROWS[0] | {"prompt": "new"}])).save_to_disk(
        tmp_path / "splits"
    )
    (tmp_path / "shards").mkdir()
    for index, row in enumerate(ROWS):
        (tmp_path / "shards" / f"train-0000{index}-of-00003.jsonl").write_text(json.dumps(row))
    assert load(tmp_path / "one") == load(tmp_path / "splits") == load(tmp_path / "shards") == ROWS


@pytest.mark.parametrize(
    ("written", "loaded"),
    [
        (["72", '"1/2"', "1.10", "true", "null"], ["72", "1/2", "1.10", "true", None]),
        (["72", "0.5"], ["72", "0.5"]),
        (["1.10", "1e-9"], ["1.10", "1e-9"]),
        (["1", "123456789012345678901234567890"], ["1", "123456789012345678901234567890"]),
        (["72", "3"], [72, 3]),
        (["0.5", "NaN"], [0.5, None]),
    ],
)
def test_json_answers_keep_their_spelling(tmp_path, written, loaded):
    lines = "".join(f'{{"prompt": "q", "answer": {answer}}}\n' for answer in written)
    assert repr([row["answer"] for row in load(tmp_path / "a.jsonl", lines)]) == repr(loaded)


def test_other_json_numbers_stay_numbers(tmp_path):
    lines = '{"prompt": "a", "answer": 1, "budget": 1}\n{"prompt": "b", "answer": 2, "budget": 0.50}'
    assert [row["budget"] for row in load(tmp_path / "a.jsonl", lines)] == [1.0, 0.5]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_lists_and_objects_come_back_exactly(tmp_path, name):
    rows = [
        {"prompt": "a", "answer": "[0, 1]", "schema": {"multipleOf": 0.3, "maximum": 10**30}, "tests": ["assert f(1)"]},
        {"prompt": "b", "answer": "[1,2]", "schema": {"enum": ["7", 1, None]}, "tests": [{"stdin": "1"}]},
        {"prompt": "c", "answer": "[]", "schema": {}, "tests": []},
    ]
    content = pd.DataFrame(rows).to_csv(index=False) if name == "a.csv" else "\n".join(map(json.dumps, rows))
    (tmp_path / name).write_text(content)
    arguments = DataArguments(dataset_name=str(tmp_path / name), prompt_format="plain", eval_size=1)
    train, held_out = load_splits(arguments, required_columns={})
    assert repr(sorted([*train.shuffle(seed=0), *held_out], key=lambda row: row["prompt"])) == repr(rows)


def test_a_key_that_first_appears_in_a_late_row_is_kept(tmp_path):
    rows = load(tmp_path / "a.jsonl", '{"prompt": "a"}\n{"prompt": "b", "answer": "x"}')
    assert [row["answer"] for row in rows] == [None, "x"]


def test_a_file_of_one_column_and_a_very_long_cell(tmp_path):
    (tmp_path / "a.csv").write_text(f'prompt\n"a, b, c"\n{"x" * 200_000}\n')
    arguments = DataArguments(dataset_name=str(tmp_path / "a.csv"), prompt_format="plain")
    assert list(load_splits(arguments, required_columns={})[0]["prompt"]) == ["a, b, c", "x" * 200_000]


REFUSED = {
    "empty.csv": (" \n", "empty.csv is empty"),
    "header.csv": ("prompt,answer\n", "no rows below its header"),
    "none.json": ("[]", "has no rows"),
    "typo.csv": ("prompt,anwser\na,1\n", "no column 'answer', which reward 'correct' needs. Did you mean 'anwser'"),
    "no-prompt.csv": ("Title\n\nquestion;answer\na;1\n", "no column 'prompt'.*Choose from: question, answer"),
    "twice.csv": ("prompt,answer,answer\na,1,2\n", "two columns are called 'answer'"),
    "ambiguous.csv": ("prompt,Answer,ANSWER\na,1,2\n", "'Answer' and 'ANSWER' could both be 'answer'"),
    "long.csv": (CSV + "a, b,1\n", "line 6: the row has 3 cell.*Put quotes"),
    "short.csv": (CSV + "Exported today\n", "line 6: the row has 1 cell"),
    "quote.csv": ('prompt,answer\n"a,1\nb,2\n', "line 2: a cell's quotes do not match"),
    "blank.csv": (CSV + " ,5\n", "line 6: the prompt is empty"),
    "latin.csv": (CSV.encode("cp1252"), "line 3: byte 0xe9 is not valid UTF-8"),
    "workbook.csv": (b"PK\x03\x04abc", "is a workbook"),
    "torn.jsonl": (JSONL + '\n{"prompt": "a', "line 5: invalid JSON"),
    "torn-within.jsonl": ('{"prompt": "a\n' + JSONL, "line 1: invalid JSON"),
    "scalar.jsonl": (JSONL + '"text"\n', "line 4: a row must be an object"),
    "surrogate.jsonl": (JSONL + '{"prompt": "\\ud83d"}', "line 4: the prompt has half of a character"),
    "null.json": ('[{"prompt": "a", "answer": 1}, {"prompt": null}]', "row 2: the prompt is empty"),
    "messages.jsonl": ('{"prompt": [{"text": "a"}], "answer": 1}', "line 1: a prompt must be text, or a list of"),
    "no-answers.csv": ("prompt,answer\na,\nb,\n", "column 'answer', which reward 'correct' needs, is empty"),
    "broken.parquet": ("text", "not a readable Parquet file"),
    "table.xlsx": ("x", "Cannot tell the format"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(ValueError, match=message) as raised:
        load(tmp_path / name, content)
    assert name in str(raised.value)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "train.jsonl").write_text(JSONL)
    with pytest.raises(ValueError, match=r"no file or folder at .*trian\.jsonl\. Did you mean 'train\.jsonl'"):
        load(tmp_path / "trian.jsonl")
