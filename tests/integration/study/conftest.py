import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

from softabsa.study import imbalance, topics
from softabsa.study.corpus import GoldLabel, StudyReview
from softabsa.study.experiments import evaluate_on_gold_labels, run_study
from softabsa.topics.registry import SUBSTRATES

SUBJECTS = [
    "login password locked code reset fingerprint",
    "transfer pending money reversed failed recipient",
    "update crash freeze screen version install",
    "support call agent branch waiting reply",
]


@pytest.fixture(scope="session", autouse=True)
def shorten_study():
    """Use fewer seeds, and skip the slow substrates, which test_substrates.py covers."""
    fast_substrates = {name: SUBSTRATES[name] for name in ("spectral-embedding", "spectral-nmf")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(topics, "SUBSTRATES", fast_substrates)
        patch.setattr(imbalance, "SPLIT_SEEDS", range(3))
        patch.setattr("softabsa.study.gold.SPLIT_SEEDS", range(2))
        yield


@pytest.fixture(scope="session")
def generate_reviews():
    """Generate texts that cycle through four subjects; the first `n_positive` contain "good"."""

    def generate_texts(n_reviews, n_positive):
        rng = np.random.default_rng(0)
        return [
            " ".join(
                [*rng.choice(SUBJECTS[row % 4].split(), 4), rng.choice(["app", "bank"])]
                + ["good"] * (row < n_positive)
            )
            for row in range(n_reviews)
        ]

    return generate_texts


@pytest.fixture(scope="session")
def run_small_study():
    """Run the study without NLTK or a sentence encoder."""

    def encode_texts(texts):
        return HashingVectorizer(n_features=64).transform(texts).toarray()

    return lambda texts, **options: run_study(texts, str.split, encode_texts, **options)


@pytest.fixture(scope="session")
def study_results(run_small_study, generate_reviews):
    """Study results for 100 usable reviews, 28 with a positive keyword, and one unusable review."""
    return run_small_study(["too short", *generate_reviews(100, n_positive=28)])


@pytest.fixture(scope="session")
def labelled_reviews(generate_reviews):
    """Return 80 reviews with one gold label each, of which half are positive.

    Half of each class contains the keyword "good", so the keyword labels are uninformative.
    """
    opinions = ["good fast wonderful", "not good, terrible", "fast wonderful", "slow, terrible"]
    reviews = []
    for row, subject in enumerate(generate_reviews(80, n_positive=0)):
        text, polarity_index = f"{subject}, it is {opinions[row // 20]}", row // 20 % 2
        label = GoldLabel(SUBJECTS[row % 4].split()[0], ["positive", "negative"][polarity_index])
        reviews.append(StudyReview(text, text.replace(",", "").split(), (label,)))
    return reviews


@pytest.fixture(scope="session")
def gold_results(labelled_reviews):
    """The evaluation results for `labelled_reviews`, without the dependency parser."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("softabsa.study.gold.has_dependency_parser", lambda: False)
        return evaluate_on_gold_labels(labelled_reviews, lambda fraction: None)
