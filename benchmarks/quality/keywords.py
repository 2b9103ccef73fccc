"""Keyword baselines: taxonomy terms matched per clause, with an off-the-shelf polarity."""

import numpy as np
import pandas as pd
from transformers import pipeline
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from softabsa.taxonomy.schema import Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.clauses import build_clause_table

STRONGEST_BASELINE = "Keywords and DistilBERT SST-2"


def predict_keyword_baselines(reviews: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return predictions by method name. A review with no term gets the fallback aspect."""
    taxonomy = Taxonomy.load()
    clauses = build_clause_table(reviews["text"])
    # The `review` column of `clauses` is a row index into `reviews`.
    texts, clause_reviews = clauses["text"].tolist(), reviews.iloc[clauses["review"]]
    has_term = TermMatcher.from_taxonomy(taxonomy).count_terms(texts) > 0
    has_term[:, taxonomy.fallback_index] = ~clauses["review"].isin(
        clauses["review"][has_term.any(axis=1)]
    )
    rows, columns = has_term.nonzero()
    vader = SentimentIntensityAnalyzer()
    is_positive_by_method = (
        {"Keywords and stars": clause_reviews["stars"].to_numpy() >= 4}
        if "stars" in clause_reviews
        else {}
    )
    is_positive_by_method |= {
        "Keywords and VADER": np.array(
            [vader.polarity_scores(text)["compound"] > 0 for text in texts]
        ),
        STRONGEST_BASELINE: _predict_with_distilbert(texts),
    }
    return {
        method: pd.DataFrame(
            {
                "review_id": clause_reviews["review_id"].to_numpy()[rows],
                "aspect": np.array(taxonomy.aspect_ids)[columns],
                "polarity": np.where(is_positive[rows], "positive", "negative"),
            }
        )
        for method, is_positive in is_positive_by_method.items()
    }


def _predict_with_distilbert(texts: list[str]) -> np.ndarray:
    """Return whether DistilBERT, fine-tuned on SST-2, finds each text positive."""
    classify = pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    return np.array([result["label"] == "POSITIVE" for result in classify(texts, truncation=True)])
