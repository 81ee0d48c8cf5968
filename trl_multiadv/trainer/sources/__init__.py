"""Where the completions of a batch come from."""
