"""The adapter to TRL's private parts, and each workaround for TRL."""
