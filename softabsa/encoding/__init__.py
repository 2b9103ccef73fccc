"""Sentence embeddings from BERT-family models, on ONNX Runtime."""
