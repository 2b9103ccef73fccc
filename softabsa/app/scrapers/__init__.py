"""Clients for Google Play and the App Store, and the crawler that pages through them."""
