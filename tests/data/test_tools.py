import json

import pandas as pd
import pytest

from trl_multiadv.data.loading import DataArguments, load_splits
from trl_multiadv.data.tools import tools_of


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


TOOLS = [
    [tool("get_tide", port={"type": "string"})],
    [tool("add", a={"type": "integer"}), tool("wait", s={"type": "number"})],
    [],
]


def load(path, **options):
    return load_splits(DataArguments(str(path), **options), required_columns={})[0]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("store", [list, json.dumps, lambda tools: [json.dumps(each) for each in tools]])
def test_each_row_keeps_its_own_tools_however_they_are_stored(tmp_path, name, store):
    frame, path = pd.DataFrame({"prompt": list("abc"), "Tools": list(map(store, TOOLS))}), tmp_path / name
    if name == "a.jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        (frame.to_csv if name == "a.csv" else frame.to_parquet)(path)
    assert [tools_of(row["tools"]) for row in load(path)] == TOOLS


def test_one_bare_tool_and_a_default_of_null():
    optional = tool("get_tide", port={"default": None})
    assert tools_of(optional) == tools_of([optional]) == [optional]


def test_tools_that_will_not_be_shown_are_reported(tmp_path, caplog):
    cells = [TOOLS[0], None, ["hammer"], '[{"name": ', [{"function": {}}]]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"prompt": "a", "tools": cell}) for cell in cells))
    assert [row["tools"] for row in load(tmp_path / "a.jsonl", prompt_format="plain")] == cells
    assert "line 3: 'tools' is not a list of JSON schemas, so the prompt offers no tools (3 rows)" in caplog.text


@pytest.mark.parametrize("store", [list, json.dumps])
def test_a_row_of_bfcl_gives_its_one_turn_and_standard_schemas(tmp_path, store):
    turn, path = [{"role": "user", "content": "When is high tide?"}], tmp_path / "a.json"
    properties = {"type": {"type": "tuple", "items": {"type": "float"}}}
    function = {"name": "get_tide", "parameters": {"type": "dict", "properties": properties}}
    path.write_text(json.dumps({"question": store([turn]), "function": [function]}))
    (row,) = load(path, prompt_column="question", column_mapping={"function": "tools"})
    assert row["prompt"] == turn
    assert tools_of(row["tools"]) == [tool("get_tide", type={"type": "array", "items": {"type": "number"}})]
    path.write_text(json.dumps({"id": "a", "question": store([turn, turn])}))
    with pytest.raises(ValueError, match="a list of 2 turns"):
        load(path, prompt_column="question")
