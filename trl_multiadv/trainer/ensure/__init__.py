"""`ensure_targets`: judge models on validation prompts, and hand over one that meets the targets."""
