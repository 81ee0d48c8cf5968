"""Each reward's weight at the current step."""
