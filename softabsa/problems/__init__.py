"""Matching of complaints to known problems, and discovery of new problems."""
