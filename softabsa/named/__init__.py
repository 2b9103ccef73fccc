"""Classification of the taxonomy's named aspects, and fine-tuning of the encoder."""
