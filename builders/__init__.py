"""Tiny tokenizers, models and trainers for both the tests and the benchmarks. It imports neither."""
