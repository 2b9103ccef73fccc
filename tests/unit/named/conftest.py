from tests.support.tiny_encoder import tiny_encoder_directory  # noqa: F401
