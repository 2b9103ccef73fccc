"""Measures wrong polarities on Twi (a Ghanaian language), and English reviews filtered out."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path

from benchmarks.data import is_for_tuning, read_labels
from benchmarks.learning.reviews import load_african_reviews, load_encoder_and_background
from benchmarks.product import print_table
from softabsa.model.fitted import Model
from softabsa.model.training import build_preview_model
from softabsa.named.fine_tuned_encoder import EncoderTrainingInfo
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.language import LanguageChecker, LanguageCheckResult, load_language_identifier
from softabsa.text.words import tokenise_words

MIN_BASELINE_PROBABILITY = 0.5  # the baseline ignores a less probable py3langid result


class DictionaryChecker(LanguageChecker):
    """Baseline that uses only the fraction of known words, without language identification."""

    def check_clauses(self, clauses: Sequence[str]) -> LanguageCheckResult:
        clause_tokens = (
            [word for word in tokenise_words(clause) if not word.isdigit()] for clause in clauses
        )
        return LanguageCheckResult(None, [self._is_readable(tokens) for tokens in clause_tokens])


class DictionaryAndPy3langidChecker(DictionaryChecker):
    """Baseline that also rejects any review that py3langid assigns to another language."""

    def check_clauses(self, clauses: Sequence[str]) -> LanguageCheckResult:
        language, probability = load_language_identifier().classify(
            " ".join(tokenise_words(" ".join(clauses)))
        )
        # "pcm" is Nigerian Pidgin.
        if language in ("en", "pcm") or probability < MIN_BASELINE_PROBABILITY:
            return super().check_clauses(clauses)
        return LanguageCheckResult(language, [False] * len(clauses))


CHECKER_CLASSES = {
    "A dictionary alone": DictionaryChecker,
    "A dictionary and py3langid": DictionaryAndPy3langidChecker,
    "softabsa": LanguageChecker,
}


def measure_languages(work_directory: Path, use_tuning_split: bool = False) -> None:
    """Print one row per checker.

    The last column is the fraction of the first checker's readable reviews that are also readable
    with the row's checker.
    """
    reviews, twi_labels = (
        load_african_reviews(),
        read_labels("twi.csv"),
    )
    twi_labels = twi_labels[twi_labels["text"].map(is_for_tuning) == use_tuning_split].reset_index(
        drop=True
    )
    reviews = reviews[reviews["review_id"].map(is_for_tuning) == use_tuning_split]
    encoder, background = load_encoder_and_background(reviews, work_directory)
    bundled_model = build_preview_model(
        Taxonomy.load(), encoder, EncoderTrainingInfo.from_bundled_encoder(), background
    )
    rows: list[dict[str, object]] = []
    baseline_indices: set[int] = set()
    for name, checker_class in CHECKER_CLASSES.items():
        model = _replace_language_checker(bundled_model, checker_class)
        readable_indices = set(
            model.encode_reviews(reviews["text"].tolist())[0].clause_groups.review_indices
        )
        baseline_indices = baseline_indices or readable_indices
        polarity = model.read(twi_labels["text"].tolist()).verdicts["polarity"]
        is_wrong = polarity.notna() & (polarity != "neutral") & (polarity != twi_labels["polarity"])
        rows.append(
            {
                "Check": name,
                f"Twi tweets read (of {len(twi_labels)})": f"{polarity.notna().mean():.1%}",
                "Given a wrong polarity": f"{is_wrong.mean():.1%}",
                f"Reviews still read (of {len(baseline_indices):,})": (
                    f"{len(readable_indices & baseline_indices) / len(baseline_indices):.1%}"
                ),
            }
        )
    print_table("Languages", rows)


def _replace_language_checker(model: Model, checker_class: type[LanguageChecker]) -> Model:
    class ModelWithChecker(Model):
        @cached_property
        def _language_checker(self) -> LanguageChecker:
            return checker_class(self.languages, self.encoder.vocabulary, self.taxonomy.terms)

    return ModelWithChecker(**{field.name: getattr(model, field.name) for field in fields(model)})
