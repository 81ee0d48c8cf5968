"""Which rows of the table of estimators a test applies to."""

from trl_multiadv.estimators.registry import ESTIMATORS

# Those that take any rewards and weights, negative ones too.
SIGNED = [name for name, method in ESTIMATORS.items() if not method.divides_by_mean]
# For tests that train. The trainer cannot tell the others from one of these.
KINDS = ["reward_sum", "gdpo", "dvao", "decoupled_shrinkage", "reinforce_plus_plus"]
