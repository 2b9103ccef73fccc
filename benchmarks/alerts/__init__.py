"""Benchmarks of the false alert rate and detection power, on runs simulated from a workspace."""
