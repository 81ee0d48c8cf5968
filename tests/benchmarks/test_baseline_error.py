import pytest

from benchmarks.baseline_error import RATES, baseline_errors, main

pytestmark = pytest.mark.long


@pytest.mark.parametrize("generations", [2, 4, 8])
@pytest.mark.parametrize(
    ("rates", "prompts", "bound"),
    [("three rewards", 64, 0.70), ("three rewards", 8, 0.87), ("one reward", 64, 1.03), ("one reward", 8, 1.03)],
)
def test_decoupled_shrinkage_stays_within_its_share_of_shrinkages_error(rates, prompts, bound, generations):
    errors = baseline_errors(RATES[rates], prompts, generations, batches=32_000 // prompts)
    assert errors["decoupled_shrinkage"] / errors["shrinkage"] <= bound


def test_errors_of_the_plain_baselines_match_their_formulas():
    # With a uniform success rate p, the mean of p (1 − p) is 1/6.
    errors = baseline_errors([(1, 1)], prompts=8, generations=4, batches=4000)
    assert errors["rloo"] == pytest.approx(1 / 6 / 3, rel=0.03)
    assert errors["group mean"] == pytest.approx(1 / 6 / 4, rel=0.03)


def test_the_seed_decides_the_table(capsys):
    def table(seed):
        main(["--prompts", "64", "--seed", seed])
        return capsys.readouterr().out

    assert table("0") == table("0") != table("1")
