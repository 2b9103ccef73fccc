"""F1 of built-in aspects that are re-added from five examples, on base encoder embeddings.

The base encoder substitutes for one fine-tuned without those aspects, which would take as long to
train as the bundled encoder.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.learning.reviews import load_african_reviews, load_labels
from benchmarks.product import print_table
from softabsa.app.storage.embedding_cache import get_workspace_cache
from softabsa.app.workspace import Workspace
from softabsa.encoding.model_files import DEFAULT_ENCODER, fetch_model
from softabsa.model.heads import build_distinct_clauses
from softabsa.model.training import build_preview_model
from softabsa.named.fine_tuned_encoder import (
    EncoderTrainingInfo,
    FineTunedEncoder,
    get_terms_by_aspect,
    load_bundled_encoder,
)
from softabsa.named.new_aspects import BackgroundCorpus
from softabsa.named.readout import OutputLayout, Readout
from softabsa.taxonomy.schema import Aspect, Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.clauses import normalise_text
from softabsa.utils.arrays import Bools
from softabsa.utils.hashing import hash_texts

HELD_OUT_ASPECT_IDS = ("login", "updates", "fees", "device", "records", "rewards")
# Each held-out aspect is defined N_SAMPLES times, from N_EXAMPLES examples and N_TERMS terms.
N_EXAMPLES, N_TERMS, N_SAMPLES = 5, 4, 2


def measure_new_aspects(work_directory: Path, use_tuning_split: bool = False) -> None:
    """Print the F1 of each held-out aspect by method, averaged over N_SAMPLES example sets."""
    built_in, reviews = Taxonomy.load(), load_african_reviews()
    reduced_taxonomy = Taxonomy(
        aspects=tuple(aspect for aspect in built_in.aspects if aspect.id not in HELD_OUT_ASPECT_IDS)
    )
    encoder = _build_constant_output_encoder(reduced_taxonomy).with_cache(
        get_workspace_cache(Workspace(work_directory / "workspace"))
    )
    training_info = replace(
        EncoderTrainingInfo.from_bundled_encoder(), terms=get_terms_by_aspect(reduced_taxonomy)
    )
    background = BackgroundCorpus.from_clauses(build_distinct_clauses(reviews), encoder.encode)
    labels = load_labels(reviews, use_tuning_split)
    texts = labels["text"].unique().tolist()

    def predict_mentions(aspects: list[Aspect]) -> pd.DataFrame:
        taxonomy = Taxonomy(aspects=(*reduced_taxonomy.aspects, *aspects))
        model = build_preview_model(taxonomy, encoder, training_info, background)
        return model.read(texts).mentions

    rows = []
    for sample_index in range(N_SAMPLES):
        new_aspects = [
            _build_user_aspect(built_in, id_, sample_index) for id_ in HELD_OUT_ASPECT_IDS
        ]
        mentions = {
            "Five examples": predict_mentions(
                [aspect.model_copy(update={"terms": ()}) for aspect in new_aspects]
            ),
            "With four terms": predict_mentions(new_aspects),
        }
        # The `review` column of a mentions table is an index into `texts`.
        for aspect in new_aspects:
            truth = np.isin(texts, labels.loc[labels["aspect_id"] == aspect.id, "text"])
            predictions = {
                name: np.isin(
                    range(len(texts)), table.loc[table["aspect_id"] == aspect.id, "review"]
                )
                for name, table in mentions.items()
            }
            predictions["The terms alone"] = (
                TermMatcher([aspect.terms]).count_terms([*map(normalise_text, texts)])[:, 0] > 0
            )
            f1_by_method = {
                name: f1_score(truth, predicted) for name, predicted in predictions.items()
            }
            f1_by_method["Nearest example, best threshold"] = _compute_nearest_example_f1(
                aspect, texts, truth, background
            )
            rows.append({"Aspect": aspect.id, "Reviews": truth.sum()} | f1_by_method)
    table = pd.DataFrame(rows).groupby("Aspect", sort=False).mean()
    table.loc["Mean"] = table.mean()
    summary = table.astype({"Reviews": int}).reset_index()
    print_table(
        "F1 of a new aspect",
        (
            {str(column): value for column, value in row.items()}
            for row in summary.to_dict("records")
        ),
    )


def _build_constant_output_encoder(reduced_taxonomy: Taxonomy) -> FineTunedEncoder:
    """Return the base encoder with a readout that detects every existing aspect in every review.

    A new aspect is then never assigned merely because it is the top-ranked one.
    """
    bundled_encoder, layout = (
        load_bundled_encoder(),
        OutputLayout(tuple(reduced_taxonomy.aspect_ids)),
    )
    weights = np.zeros((len(bundled_encoder.mention_weights), layout.polarities.stop), np.float32)
    weights[-1] = 20  # the bias row, so every probability is close to 1
    readout = Readout(weights, weights[:-1, layout.mentions], weights[:-1], -weights[:, 0])
    return FineTunedEncoder(
        fetch_model(DEFAULT_ENCODER), readout, layout, bundled_encoder.vocabulary
    )


def _build_user_aspect(built_in: Taxonomy, aspect_id: str, sample_index: int) -> Aspect:
    """Simulate a user's definition: the name, first terms and sampled single-aspect examples."""
    aspect = built_in.aspects[built_in.aspect_indices[aspect_id]]
    candidates = [
        example.text
        for example in built_in.load_labelled_examples()
        if {id_ for id_, _ in example.opinions} == {aspect_id}
        and 5 <= len(example.text.split()) <= 16
    ]
    examples = tuple(
        candidates[row]
        for row in np.argsort(hash_texts(candidates, salt=str(sample_index)))[:N_EXAMPLES]
    )
    return Aspect(id=aspect_id, name=aspect.name, terms=aspect.terms[:N_TERMS], examples=examples)


def _compute_nearest_example_f1(
    aspect: Aspect, texts: list[str], truth: Bools, background: BackgroundCorpus
) -> float:
    """Return the F1 of the cosine to the nearest example, at the best threshold for `truth`."""
    review_vectors, example_vectors = (
        background.encode([*map(normalise_text, group)]) for group in (texts, aspect.examples)
    )
    max_similarity = (review_vectors @ example_vectors.T).max(axis=1)
    # F1 is highest at a threshold that equals the similarity of some positive review.
    return float(
        max(
            (f1_score(truth, max_similarity >= threshold) for threshold in max_similarity[truth]),
            default=0,
        )
    )
