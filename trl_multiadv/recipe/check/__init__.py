"""Test a recipe's rewards before training: on the references, on junk, and on the untrained model's completions."""

from .run import check_recipe

__all__ = ["check_recipe"]
