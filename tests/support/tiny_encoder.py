import pytest
import torch
import transformers

from softabsa.encoding import inference
from softabsa.utils import cache

VOCABULARY_WORDS = "the fees are high my code never came so slow"


@pytest.fixture
def tiny_encoder_directory(tmp_path, monkeypatch):
    """Save a small random BERT, and redirect the ONNX graph cache to a temporary directory."""
    directory, cache_directory = tmp_path / "tiny", tmp_path / "graphs"
    cache_directory.mkdir()
    monkeypatch.setattr(cache, "get_user_cache_directory", lambda: cache_directory)
    inference._load_cached_model.cache_clear()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *VOCABULARY_WORDS.split()]
    transformers.BertTokenizer(
        {token: index for index, token in enumerate(tokens)}
    ).save_pretrained(directory)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=32, hidden_size=24, intermediate_size=32, num_hidden_layers=1
    )
    transformers.BertModel(config).save_pretrained(directory)
    return directory
