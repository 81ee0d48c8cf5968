import pytest

from benchmarks.learning import turns
from docs.examples.lock.prepare import prepare
from trl_multiadv.runs.reward_log import read_groups


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You are using 'environment_factory'")
def test_the_arms_see_the_same_first_batch_and_differ_in_its_credit(tmp_path, capsys):
    prepare(tmp_path / "start", steps=40)
    turns.main(f"--folder {tmp_path} --seeds 2 --search-seeds 1 --learning-rates 1e-3 --steps 1".split())
    summed, per_turn = (next(read_groups(tmp_path / "gdpo/final" / arm / "seed-0")) for arm in turns.ARMS)
    assert summed["rewards"] == per_turn["rewards"]
    assert "turns" in per_turn and "turns" not in summed
    assert "+0.000 [+0.000, +0.000]" in capsys.readouterr().out
