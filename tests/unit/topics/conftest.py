from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

from softabsa.topics.model import TopicModel

WORDS_BY_SUBJECT = {
    "login": "password fingerprint username code lock expire reset forget",
    "transfer": "money beneficiary reverse wallet recipient deduct pending debit",
    "fee": "levy expensive costly price rate commission cheap tax",
    "support": "agent reply complaint chat staff answer rude ticket",
    "crash": "freeze error blank restart close glitch hang screen",
    "loan": "borrow repay overdraft salary lend credit approve debt",
}


def encode_texts(texts):
    """Return bag-of-words vectors as fake embeddings: texts that share words are similar."""
    return HashingVectorizer(n_features=256).transform(texts).toarray().astype(np.float32)


def generate_clauses(subjects, n_per_subject=40, seed=0):
    """Return columns `subject` and `text`; a text is its subject and four of the related words."""
    rng = np.random.default_rng(seed)
    rows = [
        (
            subject,
            " ".join([subject, *rng.choice(WORDS_BY_SUBJECT[subject].split(), 4, replace=False)]),
        )
        for subject, _ in product(subjects, range(n_per_subject))
    ]
    return pd.DataFrame(rows, columns=["subject", "text"])


@pytest.fixture(name="encode_texts", scope="session")
def encode_texts_fixture():
    return encode_texts


@pytest.fixture(name="generate_clauses", scope="session")
def generate_clauses_fixture():
    return generate_clauses


@pytest.fixture(scope="session")
def clauses():
    return generate_clauses(list(WORDS_BY_SUBJECT)[:5])


@pytest.fixture(scope="session")
def fit_model():
    def fit_model(clauses, previous=None, encode_texts=encode_texts, **parameters):
        model = TopicModel(**{"n_replicates": 30, "k_range": (3, 8), "n_jobs": 1} | parameters)
        return model.fit(clauses["text"], encode_texts(clauses["text"]), previous)

    return fit_model


@pytest.fixture(scope="session")
def model(fit_model, clauses):
    return fit_model(clauses)
