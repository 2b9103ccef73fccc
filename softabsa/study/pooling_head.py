"""The Soft-Aspect paper's polarity head (section 2.2.4): embedding, max-pool, one sigmoid unit.

Details that the paper does not specify follow Keras's defaults: the initial weights, Adam's
settings, and unmasked padding, which takes part in the max-pool.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from softabsa.polarity.head import Loss
from softabsa.utils.arrays import Bools, Floats, Ints

POOLING_EMBEDDING_DIMENSION = 32
SEQUENCE_LENGTH = 80
POOLING_BATCH_SIZE = 32
POOLING_EPOCHS = 10


@dataclass(frozen=True)
class SequenceDataset:
    """Padded sequences of token ids and their binary labels, indexable by row."""

    sequences: Ints
    is_positive: Bools

    def __getitem__(self, rows: Ints | Bools) -> SequenceDataset:
        return SequenceDataset(self.sequences[rows], self.is_positive[rows])

    def __len__(self) -> int:
        return len(self.is_positive)


def encode_token_sequences(
    documents: Sequence[Sequence[str]], token_ids: Mapping[str, int]
) -> Ints:
    """Return each document's last `SEQUENCE_LENGTH` token ids, padded with 0.

    Tokens that are not in `token_ids` are dropped.
    """
    sequences = np.zeros((len(documents), SEQUENCE_LENGTH), dtype=np.int64)
    for sequence, tokens in zip(sequences, documents, strict=True):
        ids = [token_ids[token] for token in tokens if token in token_ids][-SEQUENCE_LENGTH:]
        sequence[: len(ids)] = ids
    return sequences


class PoolingHeads:
    """One head for each of `losses`, stacked on axis 1 of the weight tensors and trained together.

    The heads share only their initial weights and batch order. Adam updates each weight
    independently, so every head gets the same result as if it were trained alone.
    `n_tokens` is the vocabulary size, excluding the padding id 0.
    """

    def __init__(self, losses: Sequence[Loss], n_tokens: int, seed: int) -> None:
        self.losses = losses
        self.generator = torch.Generator().manual_seed(seed)
        glorot_limit = (6 / (POOLING_EMBEDDING_DIMENSION + 1)) ** 0.5
        self.embedding = self._initialise_weights(n_rows=n_tokens + 1, limit=0.05)
        self.dense = self._initialise_weights(n_rows=1, limit=glorot_limit)
        self.bias = torch.zeros(1, len(losses), 1, requires_grad=True)

    def fit(
        self, train: SequenceDataset, validation: SequenceDataset, epochs: int = POOLING_EPOCHS
    ) -> PoolingHeads:
        """Train the heads. Each keeps the weights of its epoch with the lowest validation loss."""
        weights = [self.embedding, self.dense, self.bias]
        optimiser = torch.optim.Adam(weights, eps=1e-7, fused=True)
        best_weights = [weight.detach().clone() for weight in weights]
        min_losses = torch.full((len(self.losses),), torch.inf)
        for _ in range(epochs):
            order = torch.randperm(len(train), generator=self.generator)
            for rows in order.split(POOLING_BATCH_SIZE):
                optimiser.zero_grad()
                batch = train[rows.numpy()]
                logits = self._compute_logits(batch.sequences)
                _, gradients = self._compute_losses(logits, batch.is_positive)
                logits.backward(gradients)
                optimiser.step()
            with torch.no_grad():
                validation_losses, _ = self._compute_losses(
                    self._compute_logits(validation.sequences), validation.is_positive
                )
                has_improved = validation_losses < min_losses
                for best_weight, weight in zip(best_weights, weights, strict=True):
                    best_weight[:, has_improved] = weight[:, has_improved]
                min_losses = validation_losses.minimum(min_losses)
        self.embedding, self.dense, self.bias = best_weights
        return self

    def predict_positive_probability(self, sequences: Ints) -> Floats:
        """Return P(positive), with shape (n_heads, n_sequences)."""
        return self._compute_logits(sequences).sigmoid().detach().numpy()

    def _initialise_weights(self, n_rows: int, limit: float) -> torch.Tensor:
        """Return weights uniform in [-`limit`, `limit`], identical for all heads."""
        weights = torch.empty(n_rows, 1, POOLING_EMBEDDING_DIMENSION).uniform_(
            -limit, limit, generator=self.generator
        )
        return weights.repeat(1, len(self.losses), 1).requires_grad_()

    def _compute_logits(self, sequences: Ints) -> torch.Tensor:
        # Trim the padding: one padding token gives the same maximum as many.
        width = np.count_nonzero(sequences, axis=1).max(initial=0) + 1
        tokens = torch.tensor(sequences[:, :width])
        pooled = embedding_bag(tokens, self.embedding.flatten(1), mode="max")
        weighted: torch.Tensor = pooled.unflatten(1, (-1, POOLING_EMBEDDING_DIMENSION)) * self.dense
        return (weighted.sum(dim=2) + self.bias[..., 0]).T

    def _compute_losses(
        self, logits: torch.Tensor, y_true: Bools
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each head's loss, and its gradient with respect to that head's logits."""
        rows = zip(self.losses, logits.detach().numpy(), strict=True)
        values, gradients = zip(*(loss(row, y_true) for loss, row in rows), strict=True)
        return logits.new_tensor(values), logits.new_tensor(np.array(gradients))
