"""The ONNX graphs and tokenizers, against transformers' implementation of the same checkpoints."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from softabsa.encoding.checkpoint import TransformerCheckpoint
from softabsa.encoding.graph import ARCHITECTURES, build_onnx_graph
from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import DEFAULT_ENCODER, MAX_TOKENS, fetch_model
from softabsa.exceptions import SoftabsaError

# A large initializer_range makes every parameter affect the output.
SMALL_CONFIG = {
    "vocab_size": 32,
    "hidden_size": 24,
    "embedding_size": 8,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}


def save_random_network(
    directory, model_type, auto_class=transformers.AutoModel, dtype=torch.float32
):
    torch.manual_seed(0)
    network = auto_class.from_config(transformers.AutoConfig.for_model(model_type, **SMALL_CONFIG))
    for parameter in network.parameters():  # biases start at zero, and layer norms at one
        parameter.data += 0.1 * torch.randn_like(parameter)
    network.to(dtype).save_pretrained(directory)
    return network.float().eval()


def make_tokens(length):
    """Return three rows of `length` random token ids, excluding the special tokens 0 to 4."""
    return np.random.default_rng(0).integers(5, 32, (3, length))


def run_graph(directory, tokens):
    graph = build_onnx_graph("test", TransformerCheckpoint.load(str(directory)))
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"tokens": tokens})[0]


def compute_reference_states(network, tokens):
    return network.base_model(torch.tensor(tokens)).last_hidden_state.detach().numpy()


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_build_onnx_graph_matches_transformers(tiny_encoder_directory, model_type):
    network = save_random_network(tiny_encoder_directory, model_type)
    for tokens in map(make_tokens, (2, 19, MAX_TOKENS)):
        assert run_graph(tiny_encoder_directory, tokens) == pytest.approx(
            compute_reference_states(network, tokens), abs=1e-5
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_checkpoint_reads_half_precision_weights_with_a_task_head(tiny_encoder_directory, dtype):
    network = save_random_network(
        tiny_encoder_directory, "roberta", transformers.AutoModelForMaskedLM, dtype
    )
    tokens = make_tokens(9)
    assert run_graph(tiny_encoder_directory, tokens) == pytest.approx(
        compute_reference_states(network, tokens), abs=1e-5
    )


def test_checkpoint_reads_the_original_bert_parameter_names(tiny_encoder_directory):
    network, tokens = save_random_network(tiny_encoder_directory, "bert"), make_tokens(9)
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in load_file(tiny_encoder_directory / "model.safetensors").items()
    }
    save_file(weights, tiny_encoder_directory / "model.safetensors")
    assert run_graph(tiny_encoder_directory, tokens) == pytest.approx(
        compute_reference_states(network, tokens), abs=1e-5
    )


@pytest.mark.parametrize("omitted_file", ["vocab.txt", "tokenizer.json"])
def test_checkpoint_tokenizer_matches_transformers(omitted_file, tmp_path):
    for file in fetch_model(DEFAULT_ENCODER).iterdir():
        if file.name != omitted_file:
            (tmp_path / file.name).symlink_to(file)
    texts = ["", "Héllo 中文, mepɛ sika\x00!", "a [MASK] b", "x" * 150, "so slow " * 200]
    reference = transformers.AutoTokenizer.from_pretrained(fetch_model(DEFAULT_ENCODER))
    expected = reference(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    tokenizer = Tokenizer.from_str(TransformerCheckpoint.load(str(tmp_path)).tokenizer_json)
    assert [encoding.ids for encoding in tokenizer.encode_batch(texts)] == expected


@pytest.mark.parametrize(
    ("config_override", "message"),
    [
        ({"model_type": "deberta-v2"}, "model_type 'deberta-v2'.* albert, bert"),
        ({"hidden_act": "silu"}, "hidden_act 'silu'"),
        ({"num_hidden_layers": 2}, "lacks the parameter 'encoder.layer.1"),
    ],
)
def test_encode_texts_rejects_an_unsupported_config(
    tiny_encoder_directory, config_override, message
):
    file = tiny_encoder_directory / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | config_override))
    with pytest.raises(SoftabsaError, match=message):
        encode_texts(str(tiny_encoder_directory), ["so slow"])


def test_encode_texts_rejects_a_directory_without_safetensors(tiny_encoder_directory):
    (tiny_encoder_directory / "model.safetensors").rename(
        tiny_encoder_directory / "pytorch_model.bin"
    )
    with pytest.raises(SoftabsaError, match=r"has no model\.safetensors"):
        encode_texts(str(tiny_encoder_directory), ["so slow"])
