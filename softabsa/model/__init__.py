"""The fitted model: prediction, training and serialisation."""
