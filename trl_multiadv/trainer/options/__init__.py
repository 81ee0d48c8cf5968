"""Check the options before a model loads."""
