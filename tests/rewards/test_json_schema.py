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


BRANCH = {"type": "array", "items": {"$ref": "#"}}


@pytest.mark.parametrize(
    ("schema", "endless", "good"),
    [
        ({"anyOf": [{**BRANCH, "minItems": 2}, BRANCH]}, "[" * 60 + "1" + "]" * 60, "[[]]"),
        ({"pattern": "^(a+)+$"}, json.dumps("a" * 60 + "!"), '"aa"'),
    ],
    ids=["anyOf", "pattern"],
)
def test_a_check_that_would_never_end_scores_zero_and_spares_the_next(schema, endless, good):
    assert json_schema(schema)(completions=[endless, good]) == [0, 1]


def test_a_long_list_of_unique_objects_is_within_the_limit():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "uniqueItems": True, "items": {"$ref": "#"}}
    items = [{"id": number} for number in range(5000)]
    assert json_schema(schema)(completions=[json.dumps([items]), json.dumps([[*items, {"id": 0}]])]) == [1, 0]


def test_items_are_equal_as_json_schema_defines_it():
    unique = ["[1, true]", '[1, "1"]', "[[0], [false]]", "[{}, []]", '[null, "None"]', "[1e999, 1]", '"aa"']
    repeated = ["[1, 1.0]", '[{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]', "[0, -0.0]", "[[1], [true], [1]]"]
    assert json_schema({"uniqueItems": True})(completions=unique + repeated) == [1] * 7 + [0] * 4
    assert json_schema({"uniqueItems": False})(completions=repeated) == [1] * 4


def test_a_remote_reference_is_never_fetched(server):
    remote = {"properties": {"a": {"$ref": f"{server.url}/a.json"}}}
    for schema in (remote, {"$ref": "#/elsewhere", "elsewhere": remote}):
        with pytest.raises(ValueError, match="none is fetched"):
            json_schema(schema)
    with pytest.warns(UserWarning, match="none is fetched"):
        assert json_schema()(completions=['{"a": 1}'], schema=[remote]) == [None]
    assert server.requests == []
