import gzip
import json

import pandas as pd
import pytest

from trl_multiadv.data import files, text
from trl_multiadv.data.files import read_file


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_text_is_read_up_to_a_quarter_of_the_memory(tmp_path, monkeypatch, name):
    data = b'{"prompt": "abcde"}\n' * 50
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    monkeypatch.setattr(text, "memory", lambda: 4000)
    assert len(read_file(tmp_path / name, [])) == 50
    monkeypatch.setattr(text, "memory", lambda: 3999)
    with pytest.raises(ValueError, match="1/4 of this machine's memory"):
        read_file(tmp_path / name, [])


def test_parquet_is_measured_unpacked(tmp_path, monkeypatch):
    pd.DataFrame({"prompt": ["a" * 100_000]}).to_parquet(path := tmp_path / "a.parquet")
    monkeypatch.setattr(files, "memory", lambda: 2 * path.stat().st_size)
    with pytest.raises(ValueError, match="more than this machine's memory"):
        read_file(path, [])


def test_rows_that_each_bring_a_new_column_are_refused(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({f"own{n}": 1}) for n in range(1001)))
    with pytest.raises(ValueError, match="has more than 1,000 different columns"):
        read_file(path, [])
