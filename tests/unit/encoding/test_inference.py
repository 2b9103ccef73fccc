import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from softabsa.encoding import inference, model_files
from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import DEFAULT_ENCODER, compute_model_key
from softabsa.encoding.pretrained import load_pretrained_model, select_training_device
from softabsa.exceptions import SoftabsaError
from softabsa.utils import cache

TEXTS = ["the fees are high", "my code never came", "i love this app", "why?", "so slow " * 90]


def test_encode_texts_int8_vectors_approximate_float32_vectors():
    tokenizer, float_network = load_pretrained_model(DEFAULT_ENCODER)
    for text, vector in zip(TEXTS, encode_texts(DEFAULT_ENCODER, TEXTS), strict=True):
        tokens = tokenizer(text, truncation=True, max_length=128, return_tensors="pt")
        expected = float_network(**tokens).last_hidden_state[0].mean(dim=0).detach().numpy()
        assert vector @ expected / np.linalg.norm(expected) > 0.97  # cosine similarity


def test_encode_texts_is_independent_of_batch_composition():
    unbatched_vectors = np.concatenate([encode_texts(DEFAULT_ENCODER, [text]) for text in TEXTS])
    assert encode_texts(DEFAULT_ENCODER, TEXTS) == pytest.approx(unbatched_vectors, abs=1e-6)


def test_encode_texts_passes_the_word_index_of_each_token_to_pool():
    rows = encode_texts(DEFAULT_ENCODER, ["can't login zorbapay"], lambda _, indices: indices)
    assert rows.tolist() == [[0, 0, 0, 1, 1, 2, 2, 2, 2, 2]]


def test_encode_texts_imports_neither_torch_nor_transformers():
    encode_texts(DEFAULT_ENCODER, TEXTS)
    code = (
        "import sys; from softabsa.named.fine_tuned_encoder import encode_texts;"
        f"encode_texts({DEFAULT_ENCODER!r}, ['good']);"
        "print({'torch', 'transformers', 'sklearn'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda _: b"",
        lambda content: content[:-99],
        lambda content: content[:999] + b"?!" + content[1001:],
    ],
)
def test_encode_texts_rebuilds_corrupt_cached_graph(tiny_encoder_directory, corrupt):
    expected = encode_texts(str(tiny_encoder_directory), TEXTS)
    [file] = cache.get_user_cache_directory().glob("*.zip")
    file.write_bytes(corrupt_content := corrupt(file.read_bytes()))
    inference._load_cached_model.cache_clear()
    assert (encode_texts(str(tiny_encoder_directory), TEXTS) == expected).all()
    assert file.read_bytes() != corrupt_content


def test_compute_model_key_depends_on_content_revision_and_version_but_not_path(
    tiny_encoder_directory, monkeypatch
):
    key, vectors = (
        compute_model_key(str(tiny_encoder_directory)),
        encode_texts(str(tiny_encoder_directory), TEXTS),
    )
    assert (
        compute_model_key(
            str(shutil.copytree(tiny_encoder_directory, tiny_encoder_directory.with_name("copy")))
        )
        == key
    )
    transformers.BertModel(
        transformers.BertConfig.from_pretrained(tiny_encoder_directory)
    ).save_pretrained(tiny_encoder_directory)
    assert compute_model_key(str(tiny_encoder_directory)) != key
    assert not np.allclose(encode_texts(str(tiny_encoder_directory), TEXTS), vectors)

    keys = {compute_model_key(DEFAULT_ENCODER)}
    monkeypatch.setitem(model_files.PINNED_MODEL_REVISIONS, DEFAULT_ENCODER, "another")
    keys.add(compute_model_key(DEFAULT_ENCODER))
    monkeypatch.setattr(model_files, "ENCODING_CODE_VERSION", 0)
    assert len(keys | {compute_model_key(DEFAULT_ENCODER)}) == 3


def test_encode_texts_rejects_directory_without_tokenizer_files(tiny_encoder_directory):
    for file in tiny_encoder_directory.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(SoftabsaError, match="has no tokenizer files"):
        encode_texts(str(tiny_encoder_directory), TEXTS)


def test_select_training_device_falls_back_to_cpu_without_gpu_kernels(monkeypatch):
    def raise_cuda_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    assert select_training_device().type == "cpu"
