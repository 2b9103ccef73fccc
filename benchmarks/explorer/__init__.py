"""Search quality and page latency of the explorer, in a workspace fitted on real reviews."""
