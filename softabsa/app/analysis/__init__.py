"""Filters, trends and search on a published release."""
