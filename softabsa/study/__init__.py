"""The Soft-Aspect paper's experiments. They require the `train` extra."""
