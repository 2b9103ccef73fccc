"""Training, promotion, scoring and measurement of a workspace's model."""
