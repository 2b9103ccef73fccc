"""Permanent erasure of reviews from a workspace."""
