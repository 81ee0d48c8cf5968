"""Packed scoring and shared-prompt decoding of a transformers model: each prompt is computed once."""
