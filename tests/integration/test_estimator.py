import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from softabsa import SoftAspectABSA
from softabsa.exceptions import NotEnoughReviewsError
from softabsa.predictions import ClauseGroups, collect_mentions
from softabsa.text.clauses import build_clause_table
from softabsa.topics.model import TopicModel
from tests.support.workspaces import load_small_review_sample


@pytest.fixture(scope="module")
def estimator(tmp_path_factory):
    reviews = load_small_review_sample()
    template = SoftAspectABSA(
        topics=TopicModel(n_replicates=4), cache_dir=tmp_path_factory.mktemp("library")
    )
    return clone(template).fit(reviews["text"], stars=reviews["stars"])


def test_predict_returns_one_polarity_per_aspect(estimator):
    mentions = estimator.predict(["very easy to use but the charges are too high", None, "ጥሩ"])
    named_mentions = mentions.query("kind == 'named'")[
        ["review", "aspect_id", "polarity", "evidence"]
    ]
    assert named_mentions.values.tolist() == [
        [0, "fees", "negative", "but the charges are too high"],
        [0, "usability", "positive", "very easy to use"],
    ]


def test_predict_handles_empty_input_and_unsupported_language(estimator):
    assert estimator.predict([]).empty
    review_predictions = estimator.model_.read(["ጥሩ ነው"]).verdicts
    assert review_predictions[["reading", "language"]].values.tolist() == [
        ["unknown_language", "am"]
    ]
    assert review_predictions["polarity"].isna().all()


def test_fit_requires_only_one_non_empty_review(tmp_path):
    estimator = SoftAspectABSA(cache_dir=tmp_path).fit(["good"])
    assert estimator.model_.topics is None
    mentions = estimator.predict(["the charges are too high"])
    assert mentions[["aspect_id", "polarity"]].values.tolist() == [["fees", "negative"]]
    with pytest.raises(NotEnoughReviewsError, match="non-empty text is required"):
        estimator.fit([" "])


def test_collect_mentions_requires_confident_clauses_for_mixed_with_negative_evidence():
    clauses = pd.DataFrame({"review": [0, 0, 1, 1], "quote": ["good", "bad", "fine", "hmm"]})
    mentions = collect_mentions(
        ClauseGroups(clauses),
        ["fees"],
        is_mentioned=np.ones((2, 1), bool),
        membership=np.ones((2, 1)),
        clause_membership=np.array([[0.99], [0.9], [0.99], [0.9]]),
        clause_logits=np.array([[4.0], [-4], [4], [-0.5]]),
    )
    assert mentions[["polarity", "evidence"]].values.tolist() == [
        ["mixed", "bad"],
        ["positive", "fine"],
    ]


def test_clause_groups_joins_clauses_into_review_texts():
    groups = ClauseGroups(build_clause_table(["Very easy to use.\nBUT it is slow", "", "Good"]))
    assert groups.review_texts == ["very easy to use. but it is slow", "good"]


def test_predict_detects_complaint_at_end_of_long_review(estimator):
    review = "This app is very easy to use. " * 40 + "The charges are too high."
    mentions = estimator.predict([review]).query("kind == 'named'")
    assert mentions.set_index("aspect_id")["polarity"]["fees"] == "negative"


def test_estimator_module_imports_neither_prefect_nor_duckdb():
    code = "import sys, softabsa.estimator; print({'prefect', 'duckdb'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_fit_does_not_import_torch(estimator, tmp_path):
    """The `estimator` fixture fills the ONNX graph cache before the subprocess starts."""
    code = (
        "import sys, softabsa, softabsa.named.retrieval;"
        "texts = ['good app', 'bad fees', 'i love it', 'it crashes'];"
        "texts = [f'{text} {index}' for index in range(40) for text in texts];"
        f"absa = softabsa.SoftAspectABSA(cache_dir={str(tmp_path)!r}).fit(texts, [5, 1] * 80);"
        "print(absa.metrics_['head'][0], absa.metrics_['n_train'][0] > 0,"
        " {'torch', 'transformers', 'imblearn', 'nltk'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "shared True set()\n"


def test_fitted_topics_compute_memberships_without_scikit_learn(estimator, tmp_path):
    estimator.model_.topics.save(tmp_path)
    code = (
        "import sys, pathlib, numpy; from softabsa.topics.fitted import FittedTopics;"
        f"topics = FittedTopics.load(pathlib.Path({str(tmp_path)!r}));"
        "print(topics.memberships(['login fails'], numpy.ones((1, 384))).sum().round(3),"
        " {'sklearn', 'scipy.stats'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1.0 set()\n"
