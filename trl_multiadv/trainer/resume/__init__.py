"""Save and restore the stages with each checkpoint."""
