"""Semantic and lexical search of review texts."""
