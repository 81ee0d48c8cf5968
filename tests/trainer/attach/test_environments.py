from functools import partial

import pytest

from tests.trainer.agents import agent, length
from tests.trainer.helpers import logged
from trl_multiadv.runs.reward_log import read_groups

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'environment_factory'")


class Game:
    made = 0

    def __init__(self):
        self.number, Game.made = Game.made, Game.made + 1

    def reset(self, **_):
        pass

    def get_reward(self):
        return float(self.number % 2)


@pytest.mark.parametrize(("factory", "functions"), [(Game, [length]), (lambda: Game(), [length]), (Game, [])])
def test_an_environments_reward_takes_the_weight_after_the_functions(tiny_model, tmp_path, factory, functions):
    weights = [0.0] * len(functions) + [3.0]
    options = {"extra": {"environment_factory": factory}, "reward_weights": weights, "estimator": "dr_grpo"}
    trainer = agent(tiny_model, tmp_path, functions, **options)
    trainer.train()
    assert trainer.batches[0]["advantages"].abs().tolist() == [1.5] * 16
    assert trainer.args.reward_weights == weights


def test_an_environments_reward_takes_a_target(tiny_model, tmp_path):
    options = {"extra": {"environment_factory": Game}, "reward_targets": {"Game": {"at_most": 0.1}}, "max_steps": 2}
    trainer = agent(tiny_model, tmp_path, [length], **options)
    trainer.train()
    assert logged(trainer, "rewards/Game/weight")[-1] < 0
    assert list(read_groups(tmp_path))[-1]["weights"]["Game"] < 0


@pytest.mark.parametrize("factory", [Game, partial(Game), {"a": Game, "b": Game}])
def test_mistakes_about_a_class_surface_before_the_model_loads(tmp_path, factory):
    make = partial(agent, "no-such-model", tmp_path, [length], extra={"environment_factory": factory})
    with pytest.raises(ValueError, match=r"3 weights for 1 reward functions. One more may follow.*: Game\.$"):
        make(reward_weights=[1, 1, 1])
    with pytest.raises(ValueError, match="Did you mean 'Game'"):
        make(dynamic_sampling=True, dynamic_sampling_reward="game")


def test_too_many_weights_for_a_factorys_environment_are_refused(tiny_model, tmp_path):
    with pytest.raises(ValueError, match="3 weights for 1 reward functions"):
        agent(tiny_model, tmp_path, [length], extra={"environment_factory": lambda: Game()}, reward_weights=[1, 1, 1])
