"""Builds the float32 ONNX graph of a BERT-family transformer, and quantises it to int8.

The input is a batch of token ids of equal length, so the graph has no attention mask.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array, to_array

from softabsa.encoding.checkpoint import TransformerCheckpoint
from softabsa.encoding.model_files import MAX_TOKENS
from softabsa.exceptions import SoftabsaError
from softabsa.utils.arrays import Floats

ONNX_OPSET_VERSION, ONNX_IR_VERSION = 20, 9
# The `approximate` attribute of ONNX's Gelu operator, by the `hidden_act` value in config.json.
GELU_APPROXIMATIONS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}

# The largest magnitudes after quantisation. CPUs without VNNI (x86's int8 dot product instructions)
# sum two uint8 * int8 products in int16, which 2 * 255 * 63 does not overflow.
WEIGHT_QUANTISATION_LEVELS = 63
INPUT_QUANTISATION_LEVELS = 127
ONNX_CONTRIB_DOMAIN = "com.microsoft"  # the operator set that has MatMulIntegerToFloat
# The constant inputs, by tensor name, of the nodes that `quantise_graph` adds.
QUANTISATION_CONSTANTS: dict[str, np.ndarray] = {
    "last_axis": np.array([-1]),
    "input_levels": np.array(INPUT_QUANTISATION_LEVELS, np.float32),
    "unit_scale": np.array(1, np.float32),
    "zero_point": np.array(INPUT_QUANTISATION_LEVELS + 1, np.uint8),
}


@dataclass(frozen=True)
class Architecture:
    """The parameter names of one model type. The defaults are BERT's."""

    layer: str = "encoder.layer.{index}"
    query_key_value: tuple[str, str, str] = (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    )
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    intermediate: str = "intermediate.dense"
    output: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    embedding_projection: str = "embeddings_project"
    """A dense layer, present only if the embeddings have fewer dimensions than hidden states."""
    has_position_offset: bool = False
    """Whether position ids start at `pad_token_id` + 1 instead of 0."""


BERT_ARCHITECTURE = Architecture()
ROBERTA_ARCHITECTURE = replace(BERT_ARCHITECTURE, has_position_offset=True)
ARCHITECTURES = {
    "albert": Architecture(
        layer="encoder.albert_layer_groups.0.albert_layers.0",  # all layers share these weights
        query_key_value=("attention.query", "attention.key", "attention.value"),
        attention_output="attention.dense",
        attention_norm="attention.LayerNorm",
        intermediate="ffn",
        output="ffn_output",
        output_norm="full_layer_layer_norm",
        embedding_projection="encoder.embedding_hidden_mapping_in",
    ),
    "bert": BERT_ARCHITECTURE,
    "camembert": ROBERTA_ARCHITECTURE,
    "distilbert": Architecture(
        layer="transformer.layer.{index}",
        query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        intermediate="ffn.lin1",
        output="ffn.lin2",
        output_norm="output_layer_norm",
    ),
    "electra": BERT_ARCHITECTURE,
    "mpnet": replace(
        ROBERTA_ARCHITECTURE,
        query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
    ),
    "roberta": ROBERTA_ARCHITECTURE,
    "xlm-roberta": ROBERTA_ARCHITECTURE,
}
# Maps DistilBERT's config.json keys to BERT's.
DISTILBERT_CONFIG_KEYS = {
    "activation": "hidden_act",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
}


def build_onnx_graph(model: str, checkpoint: TransformerCheckpoint) -> onnx.ModelProto:
    """Return a graph from `tokens` (texts, length) to token states (texts, length, dimensions).

    `model` is used only in error messages.
    """
    config = {
        DISTILBERT_CONFIG_KEYS.get(key, key): value for key, value in checkpoint.config.items()
    }
    for key, supported in (("model_type", ARCHITECTURES), ("hidden_act", GELU_APPROXIMATIONS)):
        if config.get(key) not in supported:
            raise SoftabsaError(
                f"The model {model!r} has {key} {config.get(key)!r} in its config.json. "
                f"The supported values are {', '.join(supported)}."
            )
    builder = _GraphBuilder(config, checkpoint.weights)
    try:
        states = builder.add_encoder("tokens")
    except KeyError as error:
        raise SoftabsaError(f"The model {model!r} lacks the parameter {error}.") from error
    graph = make_graph(
        builder.nodes,
        config["model_type"],
        [make_tensor_value_info("tokens", onnx.TensorProto.INT64, ["texts", "length"])],
        [make_tensor_value_info(states, onnx.TensorProto.FLOAT, ["texts", "length", "dimensions"])],
        builder.initializers,
    )
    return make_model(
        graph, ir_version=ONNX_IR_VERSION, opset_imports=[make_opsetid("", ONNX_OPSET_VERSION)]
    )


class _GraphBuilder:
    """Each `add_` method appends nodes and returns the name of their output."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Floats]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._config, self._weights = config, weights
        self._architecture = ARCHITECTURES[config["model_type"]]

    def add_encoder(self, tokens: str) -> str:
        """Add the embeddings and all transformer layers, from `tokens` to hidden states."""
        length = self._add_node("Shape", tokens, start=1)
        states = self._add_embeddings(tokens, length)
        attention_bias = None
        if (table := self._weights.get("encoder.relative_attention_bias.weight")) is not None:
            attention_bias = self._add_slice(_expand_relative_bias(table), length, axes=[1, 2])
        for index in range(self._config["num_hidden_layers"]):
            layer = self._architecture.layer.format(index=index)
            states = self._add_attention(states, layer, attention_bias)
            states = self._add_feed_forward(states, layer)
        return states

    def _add_embeddings(self, tokens: str, length: str) -> str:
        weights, architecture = self._weights, self._architecture
        states = self._add_node("Gather", weights["embeddings.word_embeddings.weight"], tokens)
        if (token_types := weights.get("embeddings.token_type_embeddings.weight")) is not None:
            states = self._add_node("Add", states, token_types[0])
        offset = self._config["pad_token_id"] + 1 if architecture.has_position_offset else 0
        positions = weights["embeddings.position_embeddings.weight"][offset : offset + MAX_TOKENS]
        states = self._add_node("Add", states, self._add_slice(positions, length, axes=[0]))
        states = self._add_layer_norm(states, "embeddings.LayerNorm")
        if f"{architecture.embedding_projection}.weight" in weights:
            return self._add_dense(states, architecture.embedding_projection)
        return states

    def _add_attention(self, states: str, layer: str, bias: str | None) -> str:
        architecture, hidden_size = self._architecture, self._config["hidden_size"]
        n_heads = self._config["num_attention_heads"]
        head_size = hidden_size // n_heads
        # All three have the shape (texts, length, heads, head_size). In Reshape, 0 keeps a size.
        query, key, value = (
            self._add_node(
                "Reshape",
                self._add_dense(states, f"{layer}.{name}"),
                np.array([0, 0, n_heads, head_size]),
            )
            for name in architecture.query_key_value
        )
        query = self._add_node("Transpose", query, perm=[0, 2, 1, 3])
        key = self._add_node("Transpose", key, perm=[0, 2, 3, 1])
        value = self._add_node("Transpose", value, perm=[0, 2, 1, 3])
        scale = np.array(head_size**-0.5, np.float32)
        scores = self._add_node("Mul", self._add_node("MatMul", query, key), scale)
        if bias:
            scores = self._add_node("Add", scores, bias)
        context = self._add_node("MatMul", self._add_node("Softmax", scores, axis=-1), value)
        context = self._add_node("Transpose", context, perm=[0, 2, 1, 3])
        context = self._add_node("Reshape", context, np.array([0, 0, hidden_size]))
        output = self._add_dense(context, f"{layer}.{architecture.attention_output}")
        residual_sum = self._add_node("Add", output, states)
        return self._add_layer_norm(residual_sum, f"{layer}.{architecture.attention_norm}")

    def _add_feed_forward(self, states: str, layer: str) -> str:
        architecture = self._architecture
        hidden = self._add_dense(states, f"{layer}.{architecture.intermediate}")
        approximation = GELU_APPROXIMATIONS[self._config["hidden_act"]]
        hidden = self._add_node("Gelu", hidden, approximate=approximation)
        output = self._add_dense(hidden, f"{layer}.{architecture.output}")
        residual_sum = self._add_node("Add", output, states)
        return self._add_layer_norm(residual_sum, f"{layer}.{architecture.output_norm}")

    def _add_dense(self, inputs: str, name: str) -> str:
        product = self._add_node("MatMul", inputs, self._weights[f"{name}.weight"].T)
        return self._add_node("Add", self._weights[f"{name}.bias"], product)

    def _add_layer_norm(self, inputs: str, name: str) -> str:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        epsilon = self._config.get("layer_norm_eps", 1e-12)
        return self._add_node("LayerNormalization", inputs, weight, bias, epsilon=epsilon)

    def _add_slice(self, table: Floats, length: str, axes: list[int]) -> str:
        """Keep the first `length` entries of `table` along each of `axes`."""
        ends = self._add_node("Concat", *[length] * len(axes), axis=0)
        return self._add_node("Slice", table, np.zeros(len(axes), np.int64), ends, np.array(axes))

    def _add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add an `operator` node. Each of `inputs` is a node's output name or a constant array."""
        output = f"{operator}_{len(self.nodes)}"
        input_names = []
        for index, value in enumerate(inputs):
            name = value if isinstance(value, str) else f"{output}/input_{index}"
            if not isinstance(value, str):
                self.initializers.append(from_array(value, name))
            input_names.append(name)
        self.nodes.append(make_node(operator, input_names, [output], **attributes))
        return output


def _expand_relative_bias(table: Floats) -> Floats:
    """Return MPNet's attention bias (heads, query, key) from its `table` (buckets, heads).

    Each direction has 16 buckets: one for each distance below 8, then logarithmic ones up to 128.
    """
    offsets = np.arange(MAX_TOKENS) - np.arange(MAX_TOKENS)[:, None]
    distances = np.abs(offsets)
    logarithmic = (2 * np.log2(distances.clip(8) / 8)).astype(int) + 8
    buckets = np.where(distances < 8, distances, logarithmic.clip(max=15)) + 16 * (offsets > 0)
    return np.asarray(table[buckets].transpose(2, 0, 1))


def quantise_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `model` whose dense layers multiply 8-bit integers.

    Inputs are quantised with one scale per token. ONNX Runtime's dynamic quantisation uses one
    scale per batch, which would make a text's embedding depend on the other texts in its batch.
    """
    graph = model.graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    new_tensors = [from_array(value, name) for name, value in QUANTISATION_CONSTANTS.items()]
    # Keyed by output name, so that an input shared by several layers is quantised only once.
    nodes: dict[str, NodeProto] = {}
    for node in graph.node:
        replacements = [node]
        if node.op_type == "MatMul" and node.input[1] in initializers:
            inputs, weights = node.input
            new_tensors += _quantise_weights(initializers[weights])
            replacements = _build_input_quantisation_nodes(inputs)
            replacements += _build_integer_matmul_nodes(inputs, weights, node.output[0])
        nodes |= {replacement.output[0]: replacement for replacement in replacements}
    input_names = {name for node in nodes.values() for name in node.input}
    used_tensors = {
        tensor.name: tensor
        for tensor in [*new_tensors, *initializers.values()]
        if tensor.name in input_names
    }
    return make_model(
        make_graph(
            list(nodes.values()), graph.name, graph.input, graph.output, list(used_tensors.values())
        ),
        ir_version=model.ir_version,
        opset_imports=[*model.opset_import, make_opsetid(ONNX_CONTRIB_DOMAIN, 1)],
    )


def _quantise_weights(tensor: TensorProto) -> list[TensorProto]:
    """Return the int8 weights of `tensor` and their per-column scale."""
    weights = to_array(tensor)
    scale = np.abs(weights).max(axis=0).clip(1e-12) / WEIGHT_QUANTISATION_LEVELS
    return [
        from_array(np.round(weights / scale).astype(np.int8), f"{tensor.name}/quantised"),
        from_array(scale, f"{tensor.name}/scale"),
    ]


def _build_input_quantisation_nodes(name: str) -> list[NodeProto]:
    """Return the nodes that compute the uint8 values and per-token scale of the tensor `name`."""
    return [
        make_node("ReduceMax", [name, "last_axis"], [f"{name}/max"]),
        make_node("ReduceMin", [name, "last_axis"], [f"{name}/min"]),
        make_node("Neg", [f"{name}/min"], [f"{name}/negated_min"]),
        make_node("Max", [f"{name}/max", f"{name}/negated_min"], [f"{name}/max_abs"]),
        make_node("Div", [f"{name}/max_abs", "input_levels"], [f"{name}/scale"]),
        make_node("Div", [name, f"{name}/scale"], [f"{name}/scaled"]),
        make_node(
            "QuantizeLinear", [f"{name}/scaled", "unit_scale", "zero_point"], [f"{name}/quantised"]
        ),
    ]


def _build_integer_matmul_nodes(inputs: str, weights: str, output: str) -> list[NodeProto]:
    """Return the nodes that multiply quantised `inputs` and `weights` and dequantise the result."""
    operands = [f"{inputs}/quantised", f"{weights}/quantised"]
    return [
        make_node(
            "MatMulIntegerToFloat",
            [*operands, "unit_scale", f"{weights}/scale", "zero_point"],
            [f"{output}/before_input_scale"],
            domain=ONNX_CONTRIB_DOMAIN,
        ),
        make_node("Mul", [f"{output}/before_input_scale", f"{inputs}/scale"], [output]),
    ]
