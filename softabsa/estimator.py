"""The scikit-learn style estimator that wraps the whole pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from platformdirs import user_cache_path
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from softabsa.encoding.model_files import DEFAULT_ENCODER
from softabsa.model.training import FitPipeline
from softabsa.named.fine_tuning import DEFAULT_FINE_TUNING_EPOCHS
from softabsa.polarity.head import PolarityHead
from softabsa.problems.discovery import discover_and_match_problems
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import coerce_texts
from softabsa.text.language import validate_languages
from softabsa.topics.model import TopicModel
from softabsa.utils.arrays import Floats


class SoftAspectABSA(BaseEstimator):
    """Extracts named and discovered aspects from reviews, each with a polarity.

    Parameters
    ----------
    taxonomy : Path, str or None, default=None
        TOML file that defines the named aspects. None selects the built-in taxonomy.
    encoder : str, default="sentence-transformers/all-MiniLM-L6-v2"
        Hugging Face name or directory of the base encoder.
    languages : sequence of str, default=("en",)
        ISO 639 codes of the languages that the encoder supports.
    epochs : int, default=3
        Number of epochs, if the encoder has to be fine-tuned.
    topics : TopicModel or None, default=None
        Unfitted template of the topic model that discovers aspects.
    head : PolarityHead or None, default=None
        Unfitted template of the polarity heads.
    cache_dir : Path, str or None, default=None
        Directory for fine-tuned encoders. None selects the user's cache directory.
    random_state : int, default=0
        Seed for fine-tuning, problem discovery and the default `topics` and `head`.

    Attributes
    ----------
    model_ : Model
        The fitted encoder, aspect classifier, topics and polarity heads.
    metrics_ : DataFrame
        Classification metrics per polarity head and `label_source`: "gold" (the `labels` given to
        `fit`), "stars" or "weak" (weak labels).
    labelling_functions_ : DataFrame
        Per labelling function (a heuristic that votes on polarity): the fraction of clauses that
        it votes on (`coverage`), the fraction on which another function casts the opposite vote
        (`conflict`), and its `estimated_accuracy`.
    problems_ : list
        The catalogue's and the discovered problems. Set by `find_problems`.
    """

    def __init__(
        self,
        *,
        taxonomy: Path | str | None = None,
        encoder: str = DEFAULT_ENCODER,
        languages: Sequence[str] = ("en",),
        epochs: int = DEFAULT_FINE_TUNING_EPOCHS,
        topics: TopicModel | None = None,
        head: PolarityHead | None = None,
        cache_dir: Path | str | None = None,
        random_state: int = 0,
    ) -> None:
        self.taxonomy = taxonomy
        self.encoder = encoder
        self.languages = languages
        self.epochs = epochs
        self.topics = topics
        self.head = head
        self.cache_dir = cache_dir
        self.random_state = random_state

    def fit(
        self,
        texts: Sequence[str],
        stars: ArrayLike | None = None,
        labels: pd.DataFrame | None = None,
    ) -> Self:
        """Fit the model to the reviews in `texts`.

        `stars` holds ratings from 1 to 5. `labels` has the columns `text`, `aspect_id` and
        `polarity`. The encoder is fine-tuned only for a non-default `encoder`, a `taxonomy` of
        mostly new aspects, or 1,000 or more training labels. A later call reuses it if possible.
        """
        seed = self.random_state
        pipeline = FitPipeline(
            taxonomy=Taxonomy.load(self.taxonomy),
            base_encoder=self.encoder,
            epochs=self.epochs,
            seed=seed,
            languages=validate_languages(self.languages),
            head_template=self.head or PolarityHead(random_state=seed),
            encoders_directory=Path(self.cache_dir or user_cache_path("softabsa")),
        )
        ratings = np.nan if stars is None else np.asarray(stars, dtype=float)
        reviews = pd.DataFrame({"text": coerce_texts(texts), "stars": ratings})
        result = pipeline.fit(reviews, labels, self._fit_topics, getattr(self, "model_", None))
        self.model_, self.metrics_ = result.model, result.metrics
        self.labelling_functions_ = result.corpus.weak_labels.summary
        return self

    def predict(self, texts: Sequence[str]) -> pd.DataFrame:
        """Return one row per mention. The `review` column is an index into `texts`."""
        check_is_fitted(self)
        return self.model_.read(coerce_texts(texts)).mentions

    def find_problems(self, texts: Sequence[str]) -> pd.DataFrame:
        """Return one row per review and reported problem.

        The problems come from the catalogue or are discovered in `texts`, and are stored in
        `problems_`. A later call preserves the ids and names of the discovered problems.
        """
        check_is_fitted(self)
        previous_problems = getattr(self, "problems_", [])
        self.problems_, reports = discover_and_match_problems(
            self.model_, coerce_texts(texts), previous_problems, self.random_state
        )
        return reports

    def _fit_topics(self, clauses: pd.DataFrame, vectors: Floats) -> TopicModel:
        topics: TopicModel = clone(self.topics or TopicModel(random_state=self.random_state))
        texts, quotes = clauses["text"].tolist(), clauses["quote"].tolist()
        return topics.fit(texts, vectors, stars=clauses["stars"], quotes=quotes)
