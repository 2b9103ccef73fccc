"""Cleaning, masking, validation and storage of scraped and imported reviews."""
