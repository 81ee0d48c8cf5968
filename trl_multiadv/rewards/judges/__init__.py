"""Rewards for which a language model, or a function in its place, judges the completions."""
