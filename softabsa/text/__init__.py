"""Text normalisation, clause splitting, tokenisation and language identification."""
