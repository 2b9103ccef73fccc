"""A graph convolutional polarity head on a frozen transformer's token states, and its graphs."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import batched
from typing import Self

import numpy as np
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.base import BaseEstimator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from softabsa.encoding.model_files import MAX_TOKENS
from softabsa.encoding.pretrained import load_pretrained_model
from softabsa.utils.arrays import Bools, Floats, Ints

GRAPH_BATCH_SIZE = 32
GRAPH_DROPOUT = 0.3
SPACY_MODEL = "en_core_web_sm"
TOKEN_ENCODING_BATCH_SIZE = 16
# Bounds the parser's input. The encoder's `MAX_TOKENS` tokens usually span fewer characters.
MAX_PARSED_CHARACTERS = 1000

_Batch = tuple[Tensor, tuple[Tensor, ...]]
"""The indices of some graphs, and `_GraphNetwork`'s inputs for those graphs."""


@dataclass(frozen=True)
class TokenGraph:
    """The head's input for one (text, aspect) pair."""

    states: Floats
    """The encoder's hidden state for each token."""
    edges: Bools
    """The adjacency matrix of the tokens."""
    is_term: Bools
    """Marks the tokens of the aspect's name, if the text contains it."""
    aspect_vector: Floats
    """The sentence embedding of the aspect's name."""
    initial_logit: float
    """The baseline prediction, to which the head learns a residual correction."""


class GraphHead(BaseEstimator):
    """Graph convolutions (Kipf and Welling, 2017), then attention with the aspect as the query.

    Parameters
    ----------
    width : int, default=64
        Size of the hidden node representations.
    n_layers : int, default=2
        Number of graph convolutions.
    epochs : int, default=6
        Number of passes over the training graphs.
    random_state : int, default=0
        Seed of the initial weights, the batch order and dropout.

    Attributes
    ----------
    network_ : torch.nn.Module
        The checkpoint with the lowest validation loss, which may be the untrained network.
    """

    def __init__(
        self, *, width: int = 64, n_layers: int = 2, epochs: int = 6, random_state: int = 0
    ) -> None:
        self.width = width
        self.n_layers = n_layers
        self.epochs = epochs
        self.random_state = random_state

    def fit(
        self, X: Sequence[TokenGraph], y: Bools, validation: tuple[Sequence[TokenGraph], Bools]
    ) -> Self:
        """Train on `X` and `y`, and select a checkpoint on `validation`: (graphs, labels)."""
        batches, targets = _create_batches(X), torch.tensor(y).float()
        validation_batches = _create_batches(validation[0])
        validation_targets = torch.tensor(validation[1]).float()

        def compute_validation_loss(network: nn.Module) -> float:
            return binary_cross_entropy_with_logits(
                _predict_logits(network, validation_batches), validation_targets
            ).item()

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.random_state)
            network = _GraphNetwork(X[0].states.shape[1], self.width, self.n_layers)
            optimiser = torch.optim.AdamW(
                network.parameters(), lr=2e-3, weight_decay=0.1, fused=True
            )
            checkpoints = [deepcopy(network)]
            for _ in range(self.epochs):
                for batch_index in torch.randperm(len(batches)).tolist():
                    rows, inputs = batches[batch_index]
                    optimiser.zero_grad()
                    binary_cross_entropy_with_logits(network(*inputs), targets[rows]).backward()
                    optimiser.step()
                checkpoints.append(deepcopy(network))
        self.network_ = min(checkpoints, key=compute_validation_loss)
        return self

    def predict_positive_probability(self, X: Sequence[TokenGraph]) -> Floats:
        """Return P(positive) for each graph in `X`."""
        return _predict_logits(self.network_, _create_batches(X)).sigmoid().numpy()


class _GraphNetwork(nn.Module):
    def __init__(self, n_inputs: int, width: int, n_layers: int) -> None:
        super().__init__()
        self.token_layer = nn.Linear(n_inputs, width)
        self.aspect_layer = nn.Linear(n_inputs, width)
        self.term_embedding = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(n_layers))
        self.query_layer, self.dropout = nn.Linear(width, width), nn.Dropout(GRAPH_DROPOUT)
        self.output_weights = nn.Parameter(torch.zeros(2 * width + 1))

    def forward(
        self,
        states: Tensor,
        edges: Tensor,
        is_term: Tensor,
        aspects: Tensor,
        initial_logits: Tensor,
    ) -> Tensor:
        """Return one logit per graph. In `edges`, tokens have self-loops and padding has none."""
        aspects, is_term = self.aspect_layer(aspects), is_term[..., None]
        nodes = self.token_layer(states.float()) + aspects[:, None] + is_term * self.term_embedding
        adjacency = edges / edges.sum(dim=2, keepdim=True).clamp(min=1)
        for layer in self.layers:
            nodes = nodes + layer(torch.cat([nodes, adjacency @ nodes], dim=2)).relu()
        term_mean = (nodes * is_term).sum(dim=1) / is_term.sum(dim=1).clamp(min=1)
        query = self.query_layer(term_mean + aspects)
        scores = (nodes * query[:, None]).sum(dim=2) / nodes.shape[2] ** 0.5
        attention = scores.masked_fill(~edges.any(dim=2), -torch.inf).softmax(dim=1)
        context = (attention[..., None] * nodes).sum(dim=1)
        features = self.dropout(torch.cat([context, term_mean], dim=1))
        correction = torch.column_stack([features, initial_logits]) @ self.output_weights
        logits: Tensor = initial_logits + correction
        return logits


def _create_batches(graphs: Sequence[TokenGraph]) -> list[_Batch]:
    """Batch `graphs` by length, to minimise padding."""
    order = torch.tensor([len(graph.states) for graph in graphs]).argsort(stable=True)
    return [
        (rows, _collate_graphs([graphs[row] for row in rows]))
        for rows in order.split(GRAPH_BATCH_SIZE)
    ]


def _collate_graphs(graphs: Sequence[TokenGraph]) -> tuple[Tensor, ...]:
    """Pad and stack `graphs` into the arguments of `_GraphNetwork.forward`."""
    max_length = max(len(graph.states) for graph in graphs)
    edges = np.zeros((len(graphs), max_length, max_length), bool)
    for adjacency, graph in zip(edges, graphs, strict=True):
        n_tokens = len(graph.states)
        adjacency[:n_tokens, :n_tokens] = graph.edges | np.eye(n_tokens, dtype=bool)
    return (
        pad_sequence([torch.tensor(graph.states) for graph in graphs], batch_first=True),
        torch.tensor(edges),
        pad_sequence([torch.tensor(graph.is_term) for graph in graphs], batch_first=True),
        torch.tensor(np.array([graph.aspect_vector for graph in graphs])).float(),
        torch.tensor([graph.initial_logit for graph in graphs]),
    )


def _predict_logits(network: nn.Module, batches: Sequence[_Batch]) -> Tensor:
    """Return the logits of `batches`, in the graphs' order before batching."""
    with torch.no_grad():
        logits = torch.cat([network.eval()(*inputs) for _, inputs in batches])
    return logits[torch.cat([rows for rows, _ in batches]).argsort()]


@dataclass(frozen=True)
class EncodedTokens:
    """The encoder's hidden states, character spans and attention tree for one text's tokens."""

    states: Floats
    spans: Ints
    """Each token's start and end offset in the text. The first and last spans are empty."""
    attention_tree: Bools
    """The adjacency matrix of the maximum spanning tree of the attention between the tokens."""


def encode_tokens(texts: Sequence[str], model: str) -> list[EncodedTokens]:
    """Encode `texts` with the transformer `model`, a directory or a Hugging Face name."""
    tokenizer, network = load_pretrained_model(model)
    sorted_texts = sorted(set(texts), key=lambda text: (len(text), text))
    tokens_by_text = {}
    for batch in batched(sorted_texts, TOKEN_ENCODING_BATCH_SIZE, strict=False):
        inputs = tokenizer(
            list(batch),
            padding=True,
            truncation=True,
            max_length=MAX_TOKENS,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        spans = inputs.pop("offset_mapping").numpy()
        with torch.no_grad():
            outputs = network(**inputs, output_attentions=True)
        # Use the upper half of the layers: the lower ones attend mostly to the next token.
        upper_layers = outputs.attentions[len(outputs.attentions) // 2 :]
        attention = torch.stack(upper_layers).mean(dim=(0, 2))
        for row, n_tokens in enumerate(inputs["attention_mask"].sum(dim=1).tolist()):
            states = outputs.last_hidden_state[row, :n_tokens].half().numpy()
            tree = build_attention_tree(attention[row, :n_tokens, :n_tokens])
            tokens_by_text[batch[row]] = EncodedTokens(states, spans[row, :n_tokens], tree)
    return [tokens_by_text[text] for text in texts]


def build_attention_tree(attention: torch.Tensor) -> Bools:
    """Return the adjacency matrix of the maximum spanning tree of the symmetrised `attention`.

    The first and last tokens are special tokens, and get no edges.
    """
    symmetric_attention = (attention + attention.T)[1:-1, 1:-1].numpy()
    edges = np.pad(minimum_spanning_tree(-symmetric_attention).toarray() != 0, 1)
    return np.asarray(edges | edges.T)


def has_dependency_parser() -> bool:
    """Return whether spaCy and its model `SPACY_MODEL` are installed."""
    return all(find_spec(name) for name in ("spacy", SPACY_MODEL))


def build_dependency_trees(
    texts: Sequence[str], encoded_texts: Sequence[EncodedTokens]
) -> Iterator[Bools]:
    """Yield the adjacency matrix of each text's tokens, from a dependency parse.

    Two tokens are adjacent if they belong to the same word, or to a word and its syntactic head.
    """
    import spacy  # optional dependency

    parser = spacy.load(SPACY_MODEL, enable=["tok2vec", "parser"])
    documents = parser.pipe(text[:MAX_PARSED_CHARACTERS] for text in texts)
    for document, tokens in zip(documents, encoded_texts, strict=True):
        starts, ends = tokens.spans.T
        word_indices = np.searchsorted([word.idx for word in document], starts, side="right") - 1
        head_indices = np.array([word.head.i for word in document])[word_indices]
        edges = (word_indices[:, None] == word_indices) | (word_indices[:, None] == head_indices)
        is_parsed = (starts < ends) & (ends <= MAX_PARSED_CHARACTERS)
        yield (edges | edges.T) & np.outer(is_parsed, is_parsed)
