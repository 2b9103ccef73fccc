"""Synthetic problems with a few words each, and a fast bag-of-words encoder."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer

from softabsa.problems.problem import Problem

WORDS_BY_SUBJECT = {
    "login": "password fingerprint username lock expire",
    "transfer": "beneficiary reverse wallet recipient pending",
    "fee": "levy expensive costly price commission",
    "crash": "freeze blank restart glitch hang",
    "battery": "drain overheat percent charger socket",
    "advert": "banner popup sponsor video promotion",
}
# Complaints that name no problem. The matcher uses them as negative examples.
VAGUE_COMPLAINTS = ["worst app ever", "useless rubbish", "please fix this problem", "very bad bank"]


def encode_words(texts):
    """Return hashed bag-of-words vectors, so texts that share words are similar."""
    # The extra empty text lets `texts` be empty, which the vectoriser would reject.
    vectors = HashingVectorizer(n_features=512).transform([*texts, ""]).toarray()
    return vectors[:-1].astype(np.float32)


def generate_texts(subject, count, seed=0):
    """Return `count` distinct texts, each `subject` followed by three of its words."""
    rng, texts = np.random.default_rng(seed), {}
    while len(texts) < count:
        words = rng.choice(WORDS_BY_SUBJECT[subject].split(), 3, replace=False)
        texts[" ".join([subject, *words])] = None
    return list(texts)


def make_problem(subject, origin="catalogue", count=8):
    examples = tuple(generate_texts(subject, count, seed=9))
    return Problem(subject, subject.capitalize(), origin, examples)


def make_clauses(texts, **columns):
    return pd.DataFrame({"quote": texts, "text": texts}, dtype=str).assign(**columns)


CATALOGUE = [make_problem(subject) for subject in ("login", "transfer", "fee", "crash")]
