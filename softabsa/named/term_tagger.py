"""A conditional random field (CRF) that tags the aspect terms of a sentence.

Each word gets the tag "B" (begins a term), "I" (inside a term) or "O" (outside any term).
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycrfsuite
from sklearn.base import BaseEstimator
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA

from softabsa.utils.arrays import EncodeFunction

TokenisedSentence = Sequence[str]
TermBounds = tuple[int, int]
CrfFeatures = dict[str, float]

WORD_CLUSTER_SIZES = (8, 25, 100)  # mean number of words per cluster, in each of three clusterings
PCA_FEATURE_SCALE = 3  # brings PCA coordinates to about the magnitude of the binary features
CONTEXT_OFFSETS = (-2, -1, 0, 1, 2)  # relative indices of the words that a tag depends on
# Features of the positions before the first and after the last word of a sentence.
PADDING_FEATURES = [{f"{offset}:edge": 1.0} for offset in CONTEXT_OFFSETS]


class TermTagger(BaseEstimator):
    """CRF that locates aspect terms from the features of each word and its neighbours.

    Clusters of word embeddings replace the implicit-aspect paper's part-of-speech tags, which would
    require a model download.

    Parameters
    ----------
    encode : callable
        Maps a list of words to their embeddings.
    n_axes : int, default=100
        Number of principal components of a word's embedding that are used as features.
    sees_spelling : bool, default=True
        Whether the tagged word's text, prefix and suffixes are features. If False, a tagger that is
        trained on the matches of a word list cannot memorise the list.
    min_probability : float, default=0.35
        Minimum marginal probability for a word to be part of a term.
    max_iter : int, default=60
        Maximum number of training iterations of the CRF.
    random_state : int, default=0
        Seed of the clusterings and the PCA.

    Attributes
    ----------
    clusterings_ : list of MiniBatchKMeans
        Clusterings of the word embeddings, one for each of `WORD_CLUSTER_SIZES`.
    axes_ : PCA
        Principal components of the word embeddings.
    crf_ : bytes
        The trained CRFsuite model.
    """

    def __init__(
        self,
        encode: EncodeFunction,
        *,
        n_axes: int = 100,
        sees_spelling: bool = True,
        min_probability: float = 0.35,
        max_iter: int = 60,
        random_state: int = 0,
    ) -> None:
        self.encode = encode
        self.n_axes = n_axes
        self.sees_spelling = sees_spelling
        self.min_probability = min_probability
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Sequence[TokenisedSentence], y: Sequence[Sequence[TermBounds]]) -> TermTagger:
        """Train on the sentences `X`. `y` has the (start, stop) word indices of their terms."""
        vectors = self.encode(vocabulary := _build_vocabulary(X))
        self.clusterings_ = [
            MiniBatchKMeans(
                max(len(vocabulary) // size, 1),
                init="random",
                n_init=1,
                random_state=self.random_state,
            ).fit(vectors)
            for size in WORD_CLUSTER_SIZES
        ]
        n_axes = min(self.n_axes, *vectors.shape)
        self.axes_ = PCA(n_axes, random_state=self.random_state).fit(vectors)
        # `c1` and `c2` are the coefficients of L1 and L2 regularisation.
        trainer = pycrfsuite.Trainer(
            params={"c1": 0.05, "c2": 0.5, "max_iterations": self.max_iter}, verbose=False
        )
        for features, bounds in zip(self._extract_features(X), y, strict=True):
            tags = ["O"] * len(features)
            for start, stop in bounds:
                tags[start:stop] = ["B"] + ["I"] * (stop - start - 1)
            trainer.append(features, tags)
        with TemporaryDirectory() as directory:
            trainer.train(f"{directory}/crf")
            self.crf_ = Path(directory, "crf").read_bytes()
        return self

    def predict(self, X: Sequence[TokenisedSentence]) -> list[list[TermBounds]]:
        """Return the (start, stop) word indices of the terms in each sentence of `X`."""
        tagger = pycrfsuite.Tagger()
        with tagger.open_inmemory(self.crf_):
            return [self._decode_terms(tagger, features) for features in self._extract_features(X)]

    def _decode_terms(
        self, tagger: pycrfsuite.Tagger, features: list[CrfFeatures]
    ) -> list[TermBounds]:
        # Use marginals, because the Viterbi path is biased towards "O", by far the commonest tag.
        tagger.set(features)
        tags = tagger.labels()
        terms: list[TermBounds] = []
        for index in range(len(features)):
            p_begin, p_inside = (tagger.marginal(tag, index) if tag in tags else 0 for tag in "BI")
            if p_begin + p_inside < self.min_probability:
                continue
            if p_inside > p_begin and terms and terms[-1][1] == index:
                terms[-1] = (terms[-1][0], index + 1)
            else:
                terms.append((index, index + 1))
        return terms

    def _extract_features(
        self, sentences: Sequence[TokenisedSentence]
    ) -> Iterator[list[CrfFeatures]]:
        vectors = self.encode(vocabulary := _build_vocabulary(sentences))
        clusters = np.transpose([clustering.predict(vectors) for clustering in self.clusterings_])
        coordinates = PCA_FEATURE_SCALE * self.axes_.transform(vectors)
        embedding_features = dict(
            zip(vocabulary, zip(clusters.tolist(), coordinates.tolist(), strict=True), strict=True)
        )
        features_by_word = {
            word: self._build_word_features(word, *embedding_features[word.lower()])
            for word in {word for sentence in sentences for word in sentence}
        }
        for sentence in sentences:
            padded = [
                PADDING_FEATURES,
                PADDING_FEATURES,
                *(features_by_word[word] for word in sentence),
                PADDING_FEATURES,
                PADDING_FEATURES,
            ]
            # A word at index i of a window contributes its features for `CONTEXT_OFFSETS[i]`.
            windows = zip(padded, padded[1:], padded[2:], padded[3:], padded[4:], strict=False)
            yield [
                {**far_left[0], **left[1], **centre[2], **right[3], **far_right[4]}
                for far_left, left, centre, right, far_right in windows
            ]

    def _build_word_features(
        self, word: str, clusters: list[int], coordinates: list[float]
    ) -> list[CrfFeatures]:
        """Return the features that `word` contributes at each of `CONTEXT_OFFSETS`."""
        lower = word.lower()
        cluster_names = [f"class{level}={cluster}" for level, cluster in enumerate(clusters)]
        shape = f"shape={word.istitle()}{word.isupper()}{word.isalpha()}"
        centre_names = [*cluster_names, "bias", shape]
        if self.sees_spelling:
            centre_names += [
                f"word={lower}",
                f"start={lower[:4]}",
                f"end={lower[-3:]}",
                f"end={lower[-2:]}",
            ]
        names_by_distance = [centre_names, [lower, *cluster_names, lower[-2:]], [lower]]
        features = [
            {f"{offset}:{name}": 1.0 for name in names_by_distance[abs(offset)]}
            for offset in CONTEXT_OFFSETS
        ]
        features[CONTEXT_OFFSETS.index(0)] |= {
            f"axis{axis}": value for axis, value in enumerate(coordinates)
        }
        return features


def _build_vocabulary(sentences: Sequence[TokenisedSentence]) -> list[str]:
    return sorted({word.lower() for sentence in sentences for word in sentence})
