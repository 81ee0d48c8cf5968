"""Read the rollouts that a trainer recorded, for `replay` and for training on them."""
