"""Turn rewards into advantages, for whole completions, turns or tokens."""
