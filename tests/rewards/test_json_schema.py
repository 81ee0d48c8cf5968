import json

import pytest

from trl_multiadv.rewards import json_schema

SCHEMA = {
    "type": "object",
    "required": ["age"],
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "$defs": {"age": {"type": "number", "minimum": 0}},
}


def test_only_valid_json_that_fits_scores():
    good = ['{"age": 3}', '<think>{</think> {"age": 3}', 'Here:\n```json\n{"age": 3}\n```']
    bad = ['{"age": -1}', "{}", '{"age": NaN}', "{'age': 3}", 'So {"age": 3}', "", "[" * 5000]
    assert json_schema(SCHEMA)(completions=good + bad) == [1] * 3 + [0] * 7


def test_schema_from_a_file(tmp_path):
    (tmp_path / "person.json").write_text(json.dumps(SCHEMA))
    assert json_schema(tmp_path / "person.json")(completions=['{"age": 3}', "3"]) == [1, 0]


def test_schema_from_a_column():
    with pytest.warns(UserWarning, match="column 'schema'"):
        scores = json_schema()(completions=["3"] * 4, schema=[SCHEMA, '{"type": "integer"}', {"type": "int"}, None])
    assert scores == [0, 1, None, None]


def test_a_remote_reference_is_never_fetched(server):
    remote = {"properties": {"a": {"$ref": f"{server.url}/a.json"}}}
    for schema in (remote, {"$ref": "#/elsewhere", "elsewhere": remote}):
        with pytest.raises(ValueError, match="none is fetched"):
            json_schema(schema)
    with pytest.warns(UserWarning, match="none is fetched"):
        assert json_schema()(completions=['{"a": 1}'], schema=[remote]) == [None]
    assert server.requests == []
