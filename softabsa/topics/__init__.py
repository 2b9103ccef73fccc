"""Discovered aspects: substrates, clustering and the bootstrap stability audit."""
