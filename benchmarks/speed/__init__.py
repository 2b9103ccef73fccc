"""Speed benchmarks, with baselines for comparison. Run `python -m benchmarks.speed`."""
