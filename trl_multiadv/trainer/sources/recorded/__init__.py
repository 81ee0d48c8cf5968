"""Completions from `recorded_rollouts`, in place of generated ones."""
