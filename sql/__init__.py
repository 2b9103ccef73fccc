"""Warehouse migrations, published tables and example queries, installed as `softabsa.sql`."""
