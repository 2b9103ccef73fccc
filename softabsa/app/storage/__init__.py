"""Persistent state of a workspace: the warehouse, releases, models and decisions."""
