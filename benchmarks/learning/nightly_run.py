"""Cost of a nightly run after 20 corrections (user labels) and a new aspect, and without them."""

from pathlib import Path

import pandas as pd

from benchmarks.learning.reviews import load_african_reviews, load_labels
from benchmarks.product import import_reviews, print_table, query_published_database, run_softabsa

N_LABELS, N_NEW_REVIEWS = 20, 30
TAXONOMY_TOML = """
extends = "built-in"

[[aspects]]
id = "local_languages"
name = "Local languages"
examples = [
    "please add Twi to the app",
    "my mother cannot read English so she cannot use it",
    "I like that I can switch to my own language",
    "the translation is wrong",
    "why is there no French option",
]
"""
# Per review, `pairs` lists "aspect polarity" for its named aspects, except the added one.
EXISTING_ASPECT_PAIRS_SQL = """
    select review_id, string_agg(aspect_id || ' ' || review_aspects.polarity order by aspect_id)
        filter (kind = 'named' and aspect_id != 'local_languages') as pairs
    from reviews left join review_aspects using (review_id) group by review_id
"""


def measure_nightly_run(work_directory: Path) -> None:
    """Print the CPU time and the fraction of reviews with changed predictions for two runs.

    Each run adds N_NEW_REVIEWS reviews. The second also adds N_LABELS corrections and an aspect.
    """
    workspace, reviews = work_directory / "workspace", load_african_reviews()
    if not (workspace / "published").exists():
        import_reviews(workspace, reviews)
    run_softabsa(workspace, "run", "--no-scrape")
    new_reviews = reviews.sample(2 * N_NEW_REVIEWS, random_state=0)
    new_reviews = new_reviews.assign(
        review_id="new-" + new_reviews["review_id"], text=new_reviews["text"] + " as of today"
    )
    rows = [_measure_run("Ordinary", workspace, new_reviews[:N_NEW_REVIEWS])]

    # Worst case: every imported label contradicts the prediction.
    labels, predicted_pairs = (
        load_labels(reviews),
        query_published_database(workspace, EXISTING_ASPECT_PAIRS_SQL).set_index("review_id")[
            "pairs"
        ],
    )
    label_pairs = (labels["aspect_id"] + " " + labels["polarity"]).groupby(labels["review_id"])
    expected_pairs = label_pairs.agg(lambda pairs: ",".join(sorted(pairs.dropna())))
    mispredicted_ids = expected_pairs.index[
        expected_pairs != predicted_pairs.reindex(expected_pairs.index).fillna("")
    ][:N_LABELS]
    corrections = labels[labels["review_id"].isin(mispredicted_ids)].fillna({"aspect_id": "none"})
    corrections.drop(columns="text").to_csv(work_directory / "labels.csv", index=False)
    run_softabsa(workspace, "labels", "import", work_directory / "labels.csv")
    (workspace / "taxonomy.toml").write_text(TAXONOMY_TOML)
    (workspace / "softabsa.toml").write_text('taxonomy = "taxonomy.toml"\n')
    rows.append(
        _measure_run("20 corrections and a new aspect", workspace, new_reviews[N_NEW_REVIEWS:])
    )
    print_table(f"A nightly run on {len(reviews):,} reviews", rows)


def _measure_run(name: str, workspace: Path, new_reviews: pd.DataFrame) -> dict[str, object]:
    pairs_before = query_published_database(workspace, EXISTING_ASPECT_PAIRS_SQL)
    import_reviews(workspace, new_reviews)
    cost = run_softabsa(workspace, "run", "--no-scrape")
    comparison = pairs_before.merge(
        query_published_database(workspace, EXISTING_ASPECT_PAIRS_SQL), on="review_id"
    ).fillna("")
    # `pairs_x` is from before the run, and `pairs_y` from after it.
    changed_percentage = f"{(comparison['pairs_x'] != comparison['pairs_y']).mean():.2%}"
    return {
        "Run": name,
        "CPU seconds": round(cost.cpu_seconds),
        "Reviews with changed predictions": changed_percentage,
    }
