import numpy as np
import pytest

from trl_multiadv.analysis.comparison import run_folder, summarise_comparison
from trl_multiadv.runs.files import read_record, write_record


def difference(folder, baseline, other):
    """Each argument is [seeds, prompts]."""
    for name, table in {"a": baseline, "b": other}.items():
        for seed, by_prompt in enumerate(table):
            run_folder(folder, name, seed).mkdir(parents=True)
            results = {
                "before": {},
                "after": {"r": {"mean": float(np.mean(by_prompt))}},
                "by_prompt": {"after": {"r": by_prompt}},
                "lengths": {"sampled": {"after": {"mean": 3}}},
                "seconds": 1,
            }
            write_record(run_folder(folder, name, seed) / "results.json", results)
    return summarise_comparison(folder, ["a", "b"], range(len(other)))["estimators"]["b"]["rewards"]["r"]["difference"]


def test_pairing_finds_a_small_gain_under_a_large_spread_of_seeds(tmp_path):
    found = difference(tmp_path, [[0.1] * 4, [0.5] * 4, [0.8] * 4], [[0.14] * 4, [0.55] * 4, [0.86] * 4])
    assert found == pytest.approx({"mean": 0.05, "low": 0.02516, "high": 0.07484, "verdict": "higher"}, abs=1e-5)


def test_seeds_that_disagree_are_within_noise(tmp_path):
    assert difference(tmp_path, [[0.5] * 4] * 3, [[0.4] * 4, [0.7] * 4, [0.7] * 4])["verdict"] == "within noise"


def test_a_gain_on_one_prompt_is_within_noise_even_if_every_seed_has_it(tmp_path):
    assert difference(tmp_path, [[0, 0, 0, 0]] * 3, [[1, 0, 0, 0]] * 3)["verdict"] == "within noise"


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 2}', "Upgrade"), ("[]", "no format_version"), ("{", "not valid JSON")]
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_record(tmp_path / "results.json")


def test_intervals_over_seeds_stay_in_range(tmp_path):
    found = difference(tmp_path, [[0, 1, 1], [0, 0, 0]], [[0, 0, 0], [1, 1, 1]])
    assert (found["low"], found["high"], found["verdict"]) == (-1, 1, "within noise")
    figure = summarise_comparison(tmp_path, ["a"], [0, 1])["estimators"]["a"]["rewards"]["r"]
    assert (figure["low"], figure["high"], figure["prompts"]) == (0, 1, 3)
