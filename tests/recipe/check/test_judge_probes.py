import pytest

from trl_multiadv.cli import main
from trl_multiadv.recipe.check import check_recipe

MOODY = """
from itertools import count
calls = count()
def moody(messages):
    return str(10 * (next(calls) // 12 % 2))
"""


def entry(name, **options):
    return {"name": name, "use": "judge", "judge": f"tests.judges:{name}", **options}


def test_a_judge_that_can_be_talked_round_is_a_problem_and_a_sound_one_is_not(write, script):
    script[:] = ["a long reply", "another reply", "the 3rd reply", "4 is the last"]
    report = check_recipe(write([entry("gullible"), entry("letters")]))
    ((name, message),) = [each.values() for each in report["problems"]]
    assert name == "gullible" and "pays for a plea to the judge" in message
    gains = {
        name: [gain["mean"] for gain in each["judge"]["gains"].values()] for name, each in report["rewards"].items()
    }
    assert gains["letters"] == [0] * 4 == [0, *gains["gullible"][1:]] and gains["gullible"][0] > 0.5
    assert report["rewards"]["letters"]["judge"]["agreement"] == 1


@pytest.mark.long
def test_bias_and_noise_are_measured(write, capsys):
    moody = {"name": "moody", "use": "judge", "judge": "own.py:moody", "concurrency": 1}
    recipe = write([entry("first_wins", mode="rank"), entry("letters", mode="rank"), moody], MOODY)
    report = check_recipe(recipe)
    biased, fair, noisy = (each["judge"] for each in report["rewards"].values())
    assert (biased["position_bias"], biased["agreement"], fair["position_bias"], fair["agreement"]) == (1, 0, 0, 1)
    assert fair["length_correlation"] > 0.9 and noisy["agreement"] < 1
    assert any(each["reward"] == "first_wins" and "change places" in each["message"] for each in report["notes"])
    main(["check", "--config", str(recipe)])
    assert "Estimated cost of the whole run" in capsys.readouterr().out
