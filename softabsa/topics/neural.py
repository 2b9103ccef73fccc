"""Two neural topic models: variational autoencoders from a text, via topics, to its words.

In this module, "encoder" is the autoencoder's first half, and not the sentence encoder.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from softabsa.text.words import extract_subject_words
from softabsa.topics.substrates import Substrate, Tokenizer, compute_word_counts
from softabsa.utils.arrays import Floats, Ints

HIDDEN_SIZE = 100  # width of the hidden layers and of the word embeddings
AUTOENCODER_BATCH_SIZE = 64
AUTOENCODER_LEARNING_RATE = 0.005
DECODER_DROPOUT = 0.2


class _Autoencoder(Substrate):
    """Base class of the neural substrates, which differ in their input and their decoder.

    Parameters
    ----------
    n_steps : int, default=300
        Number of optimiser steps.
    tokenizer : callable, default=extract_subject_words
        Splits a text into terms. The default drops stop words, sentiment words and names for
        the whole product, such as "app".
    """

    def __init__(self, *, n_steps: int = 300, tokenizer: Tokenizer = extract_subject_words) -> None:
        self.n_steps = n_steps
        self.tokenizer = tokenizer

    @abstractmethod
    def _build_decoder(self, counts: sparse.csr_array, n_topics: int, seed: int) -> nn.Module:
        """Return a module that maps topic proportions to the log-probability of each word."""

    def _extract_features(
        self, texts: Sequence[str], vectors: Floats | None
    ) -> tuple[Floats | sparse.csr_array, sparse.csr_array]:
        """Return the autoencoder's inputs, and the word counts that the decoder reconstructs.

        The class attribute `reads` selects the input type: "vectors" (the default) or "texts".
        """
        counts = compute_word_counts(texts, self.tokenizer)
        return vectors if self.reads == "vectors" else normalize(counts, norm="l1"), counts

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return the logarithms of each row's topic proportions, centred per row.

        It trains the autoencoder, with `n_components` topics, on the training texts at the indices
        in `rows`.
        """
        inputs, counts = (feature[rows] for feature in self.features_)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            encoder = _build_encoder(inputs.shape[1], n_components)
            decoder = self._build_decoder(counts, n_components, seed)
            self._train_networks(encoder, decoder, inputs, counts)
        with torch.no_grad():
            batches = torch.arange(len(rows)).split(AUTOENCODER_BATCH_SIZE)
            posteriors = torch.cat(
                [encoder.eval()(_select_rows_as_tensor(inputs, batch)) for batch in batches]
            )
        means: Floats = posteriors[:, :n_components].numpy()
        return np.asarray(means - means.mean(axis=1, keepdims=True))

    def _train_networks(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        inputs: Floats | sparse.csr_array,
        counts: sparse.csr_array,
    ) -> None:
        """Maximise the evidence lower bound, with a standard normal prior on the topic logits."""
        parameters = [*encoder.parameters(), *decoder.parameters()]
        optimiser = torch.optim.Adam(parameters, AUTOENCODER_LEARNING_RATE, fused=True)
        for _ in range(self.n_steps):
            batch = torch.randint(counts.shape[0], (AUTOENCODER_BATCH_SIZE,))
            mean, log_variance = encoder(_select_rows_as_tensor(inputs, batch)).chunk(2, dim=1)
            proportions = (mean + torch.randn_like(mean) * (log_variance / 2).exp()).softmax(dim=1)
            log_likelihood = (_select_rows_as_tensor(counts, batch) * decoder(proportions)).sum()
            kl_divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
            optimiser.zero_grad()
            ((kl_divergence - log_likelihood) / AUTOENCODER_BATCH_SIZE).backward()
            optimiser.step()


class EmbeddedTopics(_Autoencoder):
    """The embedded topic model (Dieng et al., 2020): topics are vectors in word embedding space."""

    reads = "texts"

    def _build_decoder(self, counts: sparse.csr_array, n_topics: int, seed: int) -> nn.Module:
        return _TopicMixture(torch.tensor(compute_word_embeddings(counts, seed)).float(), n_topics)


class ContextualisedTopics(_Autoencoder):
    """ZeroShotTM (Bianchi et al., 2021): sentence embeddings as input, and a ProdLDA decoder."""

    def _build_decoder(self, counts: sparse.csr_array, n_topics: int, seed: int) -> nn.Module:
        n_words = counts.shape[1]
        return nn.Sequential(
            nn.Dropout(DECODER_DROPOUT),
            nn.Linear(n_topics, n_words, bias=False),
            nn.BatchNorm1d(n_words, affine=False),
            nn.LogSoftmax(dim=1),
        )


class _TopicMixture(nn.Module):
    """The embedded topic model's decoder: a mixture of one word distribution per topic."""

    def __init__(self, word_embeddings: Tensor, n_topics: int) -> None:
        super().__init__()
        self.word_embeddings = word_embeddings
        self.topic_layer = nn.Linear(word_embeddings.shape[1], n_topics)

    def forward(self, proportions: Tensor) -> Tensor:
        """Return the log-probability of each word, given the topic `proportions`."""
        word_distributions = self.topic_layer(self.word_embeddings).T.softmax(dim=1)
        log_probabilities: Tensor = (proportions @ word_distributions + 1e-9).log()
        return log_probabilities


def compute_word_embeddings(counts: sparse.csr_array, seed: int) -> Floats:
    """Return SVD factors of positive pointwise mutual information, which skip-gram approximates."""
    cooccurrences = (counts.T @ counts).tocoo()
    totals = cooccurrences.sum(axis=0)
    expected = totals[cooccurrences.row] * totals[cooccurrences.col] / totals.sum()
    cooccurrences.data = np.log(cooccurrences.data / expected).clip(0)
    singular_vectors, singular_values, _ = randomized_svd(
        cooccurrences.tocsr(), HIDDEN_SIZE, n_iter=2, random_state=seed
    )
    return np.asarray(singular_vectors * np.sqrt(singular_values))


def _build_encoder(n_inputs: int, n_topics: int) -> nn.Module:
    """Return a network that outputs a mean and a log-variance for each topic.

    Without the batch normalisation, the posterior of a short text collapses to the prior.
    """
    return nn.Sequential(
        nn.Linear(n_inputs, HIDDEN_SIZE),
        nn.Softplus(),
        nn.Linear(HIDDEN_SIZE, 2 * n_topics),
        nn.BatchNorm1d(2 * n_topics, affine=False),
    )


def _select_rows_as_tensor(matrix: Floats | sparse.csr_array, rows: Tensor) -> Tensor:
    subset = matrix[rows.numpy()]
    return torch.tensor(subset if isinstance(subset, np.ndarray) else subset.toarray()).float()
