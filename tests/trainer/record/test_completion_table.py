import pandas as pd
from datasets import Dataset

from tests.trainer.helpers import trained


def test_names_and_text_stay_text_when_completions_are_logged(tiny_model, tmp_path, capsys, monkeypatch):
    def reward(completions, log_extra, **_):
        log_extra("[red]:smile:", ["[/b]\x1b[2J"] * len(completions))
        return [float(len(text)) for text in completions]

    reward.__name__ = "has [/INST]"
    monkeypatch.setenv("COLUMNS", "200")
    dataset = Dataset.from_dict({"prompt": ["[/x]\x1b]0;t"] * 4})
    trained(tiny_model, tmp_path, [reward], dataset, log_completions=True, num_completions_to_print=2, max_steps=1)
    printed = capsys.readouterr().out
    assert "has [/INST]" in printed and "[red]:smile:" in printed and "\x1b]" not in printed
    assert printed.count("[/b]\\x1b[2J") == printed.count("[/x]") > 0
    assert printed.count("[/b]") == 2 * printed.count("Advantage")
    table = pd.read_parquet(tmp_path / "completions/completions_00001.parquet")
    assert len(table["has [/INST]"]) == 16 and set(table["[red]:smile:"]) == {"[/b]\x1b[2J"}
