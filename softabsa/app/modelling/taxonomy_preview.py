"""A read-only preview of the mentions that an edited taxonomy would detect."""

from dataclasses import dataclass

import pandas as pd

from softabsa.app.storage.model_registry import load_published_model
from softabsa.app.storage.releases import open_release
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.model.fitted import Model
from softabsa.model.heads import build_distinct_clauses
from softabsa.model.training import build_preview_model
from softabsa.named.fine_tuned_encoder import EncoderTrainingInfo
from softabsa.named.new_aspects import BackgroundCorpus
from softabsa.taxonomy.schema import Taxonomy

MAX_TAXONOMY_PREVIEW_REVIEWS = 20_000
N_PREVIEW_QUOTES = 6  # the maximum length of each list of quotes in an `AspectPreview`

TAXONOMY_PREVIEW_SAMPLE_SQL = "select text, stars from reviews order by md5(review_id) limit ?"


@dataclass(frozen=True)
class AspectPreview:
    """The mentions of one aspect in a sample of `n_reviews`, before and after a taxonomy edit."""

    aspect_id: str
    n_reviews: int
    n_mentions_before: int | None
    """The mention count with the production model's taxonomy, or None for a new aspect."""
    n_mentions_after: int
    """The mention count with the edited taxonomy."""
    most_confident_quotes: list[str]
    """Evidence with the highest membership, from reviews that would gain the aspect."""
    least_confident_quotes: list[str]
    """Evidence with the lowest membership, from reviews that would gain the aspect."""
    lost_quotes: list[str]
    """Evidence from reviews that would lose the aspect."""


def preview_taxonomy(
    workspace: Workspace, taxonomy: Taxonomy, aspect_ids: list[str]
) -> list[AspectPreview]:
    """Preview the effect of `taxonomy` on each of `aspect_ids`, using the published reviews.

    An empty `aspect_ids` selects the aspects that differ from the production model's.
    """
    production = load_published_model(workspace)
    training_info = _get_compatible_training_info(production.model, taxonomy)
    production_taxonomy = production.model.taxonomy
    unknown_ids = [aspect_id for aspect_id in aspect_ids if aspect_id not in taxonomy.aspect_ids]
    if unknown_ids:
        raise SoftabsaError(
            f"The taxonomy has no aspect {unknown_ids[0]!r}. "
            f"Use one of: {', '.join(taxonomy.aspect_ids)}."
        )
    previewed_ids = aspect_ids or [
        aspect.id for aspect in taxonomy.aspects if aspect not in production_taxonomy.aspects
    ]
    if not previewed_ids:
        return []
    with open_release(workspace.published_directory) as db:
        reviews = db.execute(TAXONOMY_PREVIEW_SAMPLE_SQL, [MAX_TAXONOMY_PREVIEW_REVIEWS]).df()
    encoder = production.model.encoder
    background_corpus = BackgroundCorpus.from_clauses(
        build_distinct_clauses(reviews), encoder.encode
    )

    def predict_mentions(model_taxonomy: Taxonomy) -> pd.DataFrame:
        """Predict without user labels, so that the taxonomy is the only difference."""
        model = build_preview_model(
            model_taxonomy,
            encoder,
            training_info,
            background_corpus,
            languages=production.model.languages,
        )
        return model.read(reviews["text"].tolist()).mentions

    # `aspect_indices` has the current id and the former ids of each aspect as keys.
    new_ids_by_old_id = {
        aspect_id: taxonomy.aspect_ids[index]
        for aspect_id, index in taxonomy.aspect_indices.items()
        if aspect_id in production_taxonomy.aspect_ids
    }
    old_mentions, new_mentions = predict_mentions(production_taxonomy), predict_mentions(taxonomy)
    old_mentions["aspect_id"] = old_mentions["aspect_id"].map(new_ids_by_old_id)
    return [
        _build_aspect_preview(
            aspect_id,
            len(reviews),
            old_mentions,
            new_mentions,
            is_new=aspect_id not in new_ids_by_old_id.values(),
        )
        for aspect_id in previewed_ids
    ]


def _get_compatible_training_info(model: Model, taxonomy: Taxonomy) -> EncoderTrainingInfo:
    """Return the training info of `model`, or raise if `taxonomy` requires fine-tuning."""
    training_info = model.training_info
    if reason := training_info.get_retraining_reason(training_info, taxonomy):
        raise SoftabsaError(
            f"The next run will fine-tune the encoder, which takes minutes, because {reason}. "
            "Nothing can be previewed until then."
        )
    return training_info


def _build_aspect_preview(
    aspect_id: str,
    n_reviews: int,
    old_mentions: pd.DataFrame,
    new_mentions: pd.DataFrame,
    is_new: bool,
) -> AspectPreview:
    """Compare the mentions of `aspect_id`. Their `review` column is a row index into the sample."""
    old_rows, new_rows = (
        mentions[mentions["aspect_id"] == aspect_id] for mentions in (old_mentions, new_mentions)
    )
    gained_rows = new_rows[~new_rows["review"].isin(old_rows["review"])]
    lost_rows = old_rows[~old_rows["review"].isin(new_rows["review"])]
    quotes = gained_rows.sort_values("membership", ascending=False)["evidence"].unique().tolist()
    return AspectPreview(
        aspect_id,
        n_reviews,
        n_mentions_before=None if is_new else len(old_rows),
        n_mentions_after=len(new_rows),
        most_confident_quotes=quotes[:N_PREVIEW_QUOTES],
        least_confident_quotes=quotes[N_PREVIEW_QUOTES:][-N_PREVIEW_QUOTES:],
        lost_quotes=lost_rows["evidence"].unique().tolist()[:N_PREVIEW_QUOTES],
    )
