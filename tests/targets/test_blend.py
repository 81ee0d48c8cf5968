import numpy as np
import pytest

from trl_multiadv.targets.blend import Candidate, between
from trl_multiadv.targets.bounds import Target
from trl_multiadv.targets.validation import Validation


def validate(mix):
    """The model is one number, which is its cost and its score. The margin is 0.46."""
    mean = 5 * mix.get("tight", 0) + 20 * mix.get("loose", 0)
    return Validation.of({"cost": mean + np.tile([[-2.0], [2.0]], (50, 1))}, {"cost": 1})


@pytest.mark.parametrize(("bound", "lowest", "highest"), [(4, 5, 5), (12, 11.3, 11.55), (30, 20, 20)])
def test_a_bound_between_the_ends_gets_a_blend_and_one_beyond_them_an_end(bound, lowest, highest):
    ends = [Candidate({end: 1}, validate({end: 1})) for end in ("tight", "loose")]
    assert lowest <= between(*ends, {"cost": Target(at_most=bound)}, validate).validation.score <= highest
