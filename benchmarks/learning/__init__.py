"""Benchmarks of corrections and new aspects without fine-tuning, and of language filtering."""
