"""Accuracy benchmarks of the named aspects. Run `python -m benchmarks.quality`."""
