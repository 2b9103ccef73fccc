"""Statistical tests for monitoring, and prediction-powered inference."""
