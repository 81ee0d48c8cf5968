"""The parts of `python benchmarks/speed.py`, which `make gpu-check` uses too."""
