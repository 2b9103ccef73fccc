"""The study's corpus, preprocessed as in the Soft-Aspect paper: tokens, TF-IDF and keyword labels.

A keyword label is positive if the review contains one of `PAPER_KEYWORDS`. A gold label comes from
the label columns of the input file.
"""

import re
import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from nltk.corpus import stopwords
from nltk.stem import WordNetLemmatizer
from nltk.tokenize import word_tokenize
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from softabsa.exceptions import NotEnoughReviewsError, SoftabsaError
from softabsa.polarity.weak_labels import PAPER_KEYWORDS
from softabsa.utils.arrays import Bools

MIN_REVIEW_TOKENS = 3
MAX_TFIDF_TERMS = 5000
MIN_TFIDF_TERMS = 20
STUDY_SEED = 42  # the paper's seed
_NON_LETTER_PATTERN = re.compile(r"[^a-z]+")

TokeniseFunction = Callable[[str], list[str]]


@dataclass(frozen=True, order=True)
class GoldLabel:
    """An aspect and its polarity, from the label columns of the input file."""

    aspect: str
    """Empty if the label applies to the whole review."""
    polarity: str


@dataclass(frozen=True, order=True)
class StudyReview:
    """A review's text, its preprocessed tokens and its gold labels, if any."""

    text: str
    tokens: list[str]
    labels: tuple[GoldLabel, ...] = ()

    @property
    def is_usable(self) -> bool:
        """Whether the review has at least `MIN_REVIEW_TOKENS` tokens."""
        return len(self.tokens) >= MIN_REVIEW_TOKENS

    @property
    def is_positive(self) -> bool:
        """The keyword label: whether the review contains one of the paper's eight keywords."""
        return not PAPER_KEYWORDS.isdisjoint(self.tokens)

    @property
    def gold_polarity(self) -> str | None:
        """The polarity, positive or negative, that all non-neutral labels have; otherwise None."""
        polarities = {label.polarity for label in self.labels} - {"neutral"}
        return polarities.pop() if polarities in ({"positive"}, {"negative"}) else None


class Corpus:
    """A seeded sample of at most `max_reviews` reviews, with keyword labels and TF-IDF vectors."""

    def __init__(self, reviews: Iterable[StudyReview], max_reviews: int | None = None) -> None:
        self.reviews = sample_reviews(reviews, max_reviews)
        self.documents = [review.tokens for review in self.reviews]
        self.is_positive: Bools = np.array([review.is_positive for review in self.reviews])
        self.tfidf, self.terms = _vectorise_documents(self.documents)

    def __len__(self) -> int:
        return len(self.reviews)

    @property
    def cleaned_texts(self) -> list[str]:
        """Each review's tokens, joined by spaces."""
        return [" ".join(tokens) for tokens in self.documents]


def sample_reviews(
    reviews: Iterable[StudyReview], max_reviews: int | None = None
) -> list[StudyReview]:
    """Return a seeded random sample of `reviews` that does not depend on their input order."""
    sorted_reviews = sorted(reviews)
    indices = np.random.default_rng(STUDY_SEED).permutation(len(sorted_reviews))[:max_reviews]
    return [sorted_reviews[index] for index in indices]


def _vectorise_documents(documents: list[list[str]]) -> tuple[sparse.csr_array, list[str]]:
    """Return the TF-IDF matrix of `documents`, and the term of each column."""
    vectoriser = TfidfVectorizer(
        analyzer=list, sublinear_tf=True, min_df=2, max_df=0.95, max_features=MAX_TFIDF_TERMS
    )
    too_few_terms_error = NotEnoughReviewsError(
        f"The {len(documents):,} reviews share fewer than {MIN_TFIDF_TERMS} words, which is too "
        "few to study. A word counts if it occurs in at least 2 reviews and at most 95% of them."
    )
    try:
        tfidf = sparse.csr_array(vectoriser.fit_transform(documents))
    except ValueError as error:  # scikit-learn raises it for an empty vocabulary
        raise too_few_terms_error from error
    if tfidf.shape[1] < MIN_TFIDF_TERMS:
        raise too_few_terms_error
    return tfidf, vectoriser.get_feature_names_out().tolist()


def load_tokeniser() -> TokeniseFunction:
    """Return a function from text to lemmas, using only the letters a-z and no stop words."""
    lemmatise = cache(WordNetLemmatizer().lemmatize)
    try:
        stop_words = frozenset(stopwords.words("english"))
        lemmatise("reviews")  # WordNet loads on first use
    except LookupError:
        command = shlex.join([sys.executable, "-m", "nltk.downloader", "stopwords", "wordnet"])
        raise SoftabsaError(
            f"The study requires two NLTK corpora (11 MB). Download them with\n\n    {command}\n\n"
            "or set NLTK_DATA to a directory that contains them."
        ) from None

    def tokenise(text: str) -> list[str]:
        # Without punctuation there are no sentences to split, so the Punkt model is not needed.
        tokens = word_tokenize(_NON_LETTER_PATTERN.sub(" ", text.lower()), preserve_line=True)
        return [lemmatise(token) for token in tokens if token not in stop_words]

    return tokenise
