"""The taxonomy of named aspects and problems, and the matching of its terms."""
