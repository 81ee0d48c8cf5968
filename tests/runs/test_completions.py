from types import SimpleNamespace

import numpy as np

from trl_multiadv.runs.completions import read_completions, write_completions


def test_a_tool_calls_arguments_are_kept_and_a_rows_credentials_and_bytes_are_not(tmp_path):
    turns = [
        {"role": "assistant", "tool_calls": [{"function": {"name": "press", "arguments": {"key": "a"}}}]},
        {"role": "tool", "content": "https://me:hush@example.org"},
    ]
    tables = {"rewards": np.array([[[np.nan]]]), "lengths": np.array([[3]]), "truncated": np.array([[False]])}
    scored = SimpleNamespace(names=["opened"], completions=[[turns]], reasons=(), **tables)
    write_completions(tmp_path / "file", [{"prompt": "Open", "api_key": "hush", "image": b"\x89"}], {"sampled": scored})
    [line] = read_completions(tmp_path / "file")
    assert line["row"] == {"prompt": "Open", "image": "(bytes)"} and line["rewards"] == {"opened": [None]}
    assert line["completions"] == [[turns[0], {"role": "tool", "content": "https://***@example.org"}]]
