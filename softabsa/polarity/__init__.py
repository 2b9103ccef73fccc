"""Polarity classifiers, their losses and metrics, and weak labelling."""
