"""Parsers for users' files: CSV, JSON, xlsx, Parquet and zip archives."""
