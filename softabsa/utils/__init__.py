"""General-purpose helpers that depend on no other softabsa package."""
