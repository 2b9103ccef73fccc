"""The readout: the layer that maps a transformer's token states to logits and evidence positions.

A label is an aspect, "any opinion" or a catalogue problem. An output is one logit: the mention or
the polarity of an aspect or of any opinion, or the report of a problem. Each output is the sum of a
linear function of the text's embedding and an attention term. For the latter, each label attends to
the tokens that concern it, so a subject is not diluted by the rest of a long review.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softabsa.utils.arrays import Floats, Ints, compute_logits, pool_mean

ANY_OPINION_COLUMN = -1
"""Index of the column after the aspects, for the presence and the polarity of any opinion."""
ANY_PROBLEM_ID = "(any)"
"""The id of the output for whether a text reports any specific problem, in the catalogue or not."""
READOUT_FILE = "readout.safetensors"
MAX_STATEMENT_STARTS = 12  # per text; later statements are merged with the last one
MIN_BOUNDARY_LOGIT = -1.0  # below 0, because reviewers omit many of the full stops that it learns


@dataclass(frozen=True)
class OutputLayout:
    """The order of the outputs: mentions, then polarities, then problems.

    Mentions and polarities each have a column per aspect, then `ANY_OPINION_COLUMN`.
    """

    aspect_ids: tuple[str, ...]
    problem_ids: tuple[str, ...] = ()

    @property
    def mentions(self) -> slice:
        """The columns of the mention outputs, and of their labels."""
        return slice(0, len(self.aspect_ids) + 1)

    @property
    def polarities(self) -> slice:
        """The columns of the polarity outputs."""
        return slice(self.mentions.stop, 2 * self.mentions.stop)

    @property
    def problems(self) -> slice:
        """The columns of the problem outputs."""
        return slice(self.polarities.stop, self.polarities.stop + len(self.problem_ids))

    @property
    def output_names(self) -> list[str]:
        """A distinct name for each output."""
        return [
            f"{kind} {id_}"
            for kind in ("mention", "polarity")
            for id_ in (*self.aspect_ids, "(any)")
        ] + [f"problem {id_}" for id_ in self.problem_ids]

    @property
    def label_indices(self) -> Ints:
        """The label of each output. The mention and the polarity of an aspect have one label."""
        n_mentions = self.mentions.stop
        return np.r_[:n_mentions, : n_mentions + len(self.problem_ids)]


class PassageOutputs(NamedTuple):
    """The encoder's outputs for some passages, with one row per passage."""

    vectors: Floats
    """The mean-pooled, unit-length embeddings."""
    attention_logits: Floats
    """The attention term of each output."""
    peak_word_indices: Floats
    """Per label, the index of the word that has the most attention."""
    statement_starts: Floats
    """The indices of the words that begin a statement, in ascending order, padded with zeros."""


@dataclass(frozen=True)
class Readout:
    """The weights of the readout. In those with a bias, it is the last row."""

    vector_weights: Floats
    """Shape (dimensions + 1, outputs). The linear function of the embedding."""
    query_weights: Floats
    """Shape (dimensions, labels). A softmax of these scores over the tokens is the attention."""
    value_weights: Floats
    """Shape (dimensions, outputs). The attention term is the weighted mean of these scores."""
    boundary_weights: Floats
    """Shape (dimensions + 1,). The logit that a token begins a statement."""

    def pool_states(self, states: Floats, word_indices: Ints, layout: OutputLayout) -> Floats:
        """Return one row per text: the concatenated fields of `PassageOutputs`.

        `states` has the shape (texts, tokens, dimensions), and includes the first and the last
        special token. `word_indices` has the index of the word of each other token.
        """
        word_states = states[:, 1:-1] if states.shape[1] > 2 else states[:, :1]
        scores = word_states @ self.query_weights
        attention = np.exp(scores - scores.max(axis=1, keepdims=True))
        attention /= attention.sum(axis=1, keepdims=True)
        values = word_states @ self.value_weights
        attention_logits = (attention[..., layout.label_indices] * values).sum(axis=1)
        peak_word_indices = np.take_along_axis(word_indices, scores.argmax(axis=1), axis=1)
        is_start = compute_logits(word_states, self.boundary_weights) > MIN_BOUNDARY_LOGIT
        starts = np.zeros((len(states), MAX_STATEMENT_STARTS))
        for row in np.flatnonzero(is_start.any(axis=1)):
            row_starts = np.unique(word_indices[row, is_start[row]])[:MAX_STATEMENT_STARTS]
            starts[row, : len(row_starts)] = row_starts
        return np.hstack(
            [pool_mean(states), attention_logits, peak_word_indices, starts], dtype=np.float32
        )

    def split_rows(self, rows: Floats) -> PassageOutputs:
        """Split the rows of `pool_states` into their fields."""
        n_dimensions, n_labels = self.query_weights.shape
        widths = [n_dimensions, self.value_weights.shape[1], n_labels]
        return PassageOutputs(*np.split(rows, np.cumsum(widths), axis=1))
