"""Search quality, with the name of each labelled problem as the query.

Usage: python -m benchmarks.explorer.search WORKSPACE [--tuning]

WORKSPACE must have completed a run on africa.csv. Each method ranks the labelled reviews of the
test split or, with --tuning, of the tuning split.
"""

import math
import sys
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score

from benchmarks.data import is_for_tuning, read_labels, read_reviews
from benchmarks.product import print_table
from softabsa.app.analysis.search import create_search_results_table
from softabsa.app.storage.releases import open_release
from softabsa.app.workspace import Workspace
from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import DEFAULT_ENCODER
from softabsa.search.ranking import MIN_SEARCH_SCORE

MIN_REVIEWS_PER_PROBLEM = 5


def misspell_query(query: str) -> str:
    """Return `query` with the middle letter of its longest word removed."""
    word = max(query.split(), key=len)
    return query.replace(word, word[: len(word) // 2] + word[len(word) // 2 + 1 :])


def compute_softabsa_scores(
    workspace: Workspace, queries: list[str], review_ids: list[str]
) -> np.ndarray:
    """Return the scores of softabsa's search, with shape (n_queries, n_reviews)."""
    rows = []
    with open_release(workspace.published_directory) as db:
        for query in queries:
            create_search_results_table(workspace, db, query, -math.inf)
            # The call stores the scores in the temporary table `found`.
            rows.append(db.table("found").df().set_index("review_id")["score"][review_ids])
    return np.array(rows)


def compute_baseline_scores(queries: list[str], texts: list[str]) -> dict[str, np.ndarray]:
    """Return the scores of each baseline method, with shape (n_queries, n_texts)."""
    embedding_scores = (
        encode_texts(DEFAULT_ENCODER, queries) @ encode_texts(DEFAULT_ENCODER, texts).T
    )
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True).fit(
        texts
    )
    ngram_scores = (vectoriser.transform(queries) @ vectoriser.transform(texts).T).toarray()
    return {
        "Pretrained MiniLM": embedding_scores,
        "Character n-grams": ngram_scores,
        "MiniLM + n-grams": embedding_scores + ngram_scores,
    }


def main(workspace: Workspace, use_tuning_split: bool) -> None:
    """Print the mean average precision of each method, on exact and misspelt queries."""
    labels = read_labels("problems-africa.csv")
    problem_sizes = labels["problem"].value_counts()
    split_labels = labels[labels["review_id"].map(is_for_tuning) == use_tuning_split]
    problem_names = sorted(
        set(problem_sizes.index[problem_sizes >= MIN_REVIEWS_PER_PROBLEM])
        & set(split_labels["problem"])
    )
    review_ids = sorted(set(split_labels["review_id"]))
    is_relevant = np.array(
        [
            np.isin(review_ids, split_labels["review_id"][split_labels["problem"] == name])
            for name in problem_names
        ]
    )
    texts = read_reviews().set_index("review_id")["text"][review_ids].tolist()
    exact_queries = [name.replace("-", " ") for name in problem_names]
    # Index 0 has each method's scores for the exact queries, and index 1 for the misspelt ones.
    scores_by_spelling = [
        {"softabsa": compute_softabsa_scores(workspace, queries, review_ids)}
        | compute_baseline_scores(queries, texts)
        for queries in (exact_queries, [misspell_query(query) for query in exact_queries])
    ]

    def compute_average_precisions(scores: np.ndarray) -> np.ndarray:
        return np.array(list(map(average_precision_score, is_relevant, scores, strict=True)))

    print_table(
        f"Mean average precision of {len(problem_names)} queries among {len(review_ids)} reviews",
        (
            {
                "Search": method,
                "Exact query": compute_average_precisions(scores).mean(),
                "Standard error": compute_average_precisions(scores).std()
                / math.sqrt(len(problem_names)),
                "Misspelt": compute_average_precisions(scores_by_spelling[1][method]).mean(),
            }
            for method, scores in scores_by_spelling[0].items()
        ),
    )
    is_retrieved = scores_by_spelling[0]["softabsa"] >= MIN_SEARCH_SCORE
    n_true_positives = (is_retrieved & is_relevant).sum()
    precision, recall = n_true_positives / is_retrieved.sum(), n_true_positives / is_relevant.sum()
    print(f"\nAt score >= {MIN_SEARCH_SCORE}: precision {precision:.2f}, recall {recall:.2f}")


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1]).absolute()), "--tuning" in sys.argv)
