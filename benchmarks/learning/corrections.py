"""Measures how a correction (a user label) generalises to texts other than the labelled one.

It should affect paraphrases, but neither look-alikes (similar words with another meaning) nor
unrelated reviews.
"""

from pathlib import Path

import pandas as pd

from benchmarks.data import is_for_tuning
from benchmarks.learning.reviews import load_african_reviews, load_encoder_and_background
from benchmarks.product import print_table
from softabsa.model.training import build_preview_model
from softabsa.named.fine_tuned_encoder import EncoderTrainingInfo
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text

# The aspect of every correction. The uncorrected model does not predict it for the texts of
# paraphrases.txt, so any new mention is due to a correction.
MARKER_ASPECT_ID = "abusive_collection"


def measure_corrections(work_directory: Path, use_tuning_split: bool = False) -> None:
    """Print how many texts the corrections affect, compared with a cosine similarity baseline.

    The baseline's threshold is set so that it affects as many paraphrases as the model does.
    """
    # After the header, each line is `corrected text | paraphrase | look-alike`.
    lines = Path(__file__).with_name("paraphrases.txt").read_text().splitlines()[1:]
    triples = [line.split(" | ") for line in lines if is_for_tuning(line) == use_tuning_split]
    corrected_texts, paraphrases, look_alikes = map(list, zip(*triples, strict=True))
    reviews = load_african_reviews()
    encoder, background = load_encoder_and_background(reviews, work_directory)
    encode, review_texts = background.encode, reviews["text"].tolist()
    corrections = pd.DataFrame(
        {"text": corrected_texts, "aspect_id": MARKER_ASPECT_ID, "polarity": "negative"}
    )
    uncorrected_model, corrected_model = (
        build_preview_model(
            Taxonomy.load(), encoder, EncoderTrainingInfo.from_bundled_encoder(), background, labels
        )
        for labels in (None, corrections)
    )

    def count_affected_texts(texts: list[str]) -> int:
        marker_filter = f"aspect_id == '{MARKER_ASPECT_ID}'"
        indices_before, indices_after = (
            set(model.read(texts).mentions.query(marker_filter)["review"])
            for model in (uncorrected_model, corrected_model)
        )
        return len(indices_after - indices_before)

    def compute_max_cosines(texts: list[str]) -> list[float]:
        vectors = encode([*map(normalise_text, texts)])
        similarities = vectors @ encode([*map(normalise_text, corrected_texts)]).T
        return list(similarities.max(axis=1))

    groups = {"Paraphrases": paraphrases, "Look-alikes": look_alikes, "Real reviews": review_texts}
    model_counts = [count_affected_texts(texts) for texts in groups.values()]
    cosine_threshold = sorted(compute_max_cosines(paraphrases))[-model_counts[0]]
    cosine_counts = [
        sum(cosine >= cosine_threshold for cosine in compute_max_cosines(texts))
        for texts in groups.values()
    ]
    headings = ["Compared by", *(f"{name} ({len(texts):,})" for name, texts in groups.items())]
    rows: list[list[object]] = [
        ["softabsa", *model_counts],
        ["Cosine similarity, at equal paraphrase recall", *cosine_counts],
    ]
    print_table(
        f"Texts that {len(corrected_texts)} corrections affect",
        (dict(zip(headings, row, strict=True)) for row in rows),
    )
