"""Dataset construction from the implicit-aspect paper, and synonym suggestions for the taxonomy.

A sentence's explicit aspects are those whose terms it contains. A sentence without any term can get
an implicit aspect: the one whose terms are most frequent in the sentence's cluster.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from softabsa.named.cluster_labels import INDETERMINABLE_ASPECT, label_cluster
from softabsa.named.mentions import MentionDetector
from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.named.term_tagger import TermTagger
from softabsa.named.training_set import TrainingSet
from softabsa.polarity.weak_labels import WeakLabels
from softabsa.taxonomy.schema import Taxonomy
from softabsa.taxonomy.terms import TermMatcher, TermSpan
from softabsa.text.words import extract_content_words, tokenise_words
from softabsa.utils.arrays import Bools, EncodeFunction, Floats, Ints

CLUSTERS_PER_SENTENCE = 0.1  # sets the number of k-means clusters
MAX_NO_OPINION_WORDS = 4  # maximum length of a text that can be labelled as having no opinion

MAX_SYNONYM_CLAUSES = 6000
MAX_TAGGER_TRAINING_CLAUSES = 2000
MIN_CLAUSES_PER_SYNONYM = 3
MIN_SYNONYM_AGREEMENT = 0.7  # fraction of a term's clauses that must imply the same aspect
RARE_WORD_TOKEN = "?"  # replaces words that occur fewer than `MIN_CLAUSES_PER_SYNONYM` times


@dataclass(frozen=True)
class ExplicitTerms:
    """Matches of the taxonomy's terms in a list of sentences."""

    spans: list[list[TermSpan]]
    """Each sentence's term matches, without those inside a longer match."""
    extraction_counts: Ints
    """Shape (sentences, aspects): the number of `spans` of each aspect."""
    occurrence_counts: Ints
    """Shape (sentences, aspects): the number of all matches, even those inside a longer one."""


def find_explicit_terms(texts: Sequence[str], taxonomy: Taxonomy) -> ExplicitTerms:
    """Match the terms of `taxonomy` in `texts`."""
    matcher = TermMatcher.from_taxonomy(taxonomy)
    spans = [matcher.extract_terms(text) for text in texts]
    occurrence_counts = matcher.count_spans([matcher.find_occurrences(text) for text in texts])
    return ExplicitTerms(spans, matcher.count_spans(spans), occurrence_counts)


def retrieve_implicit_aspects(
    explicit_terms: ExplicitTerms, vectors: Floats, taxonomy: Taxonomy, seed: int = 0
) -> Ints:
    """Return each sentence's implicit aspect index, which is the label of its k-means cluster.

    Sentences that contain a term, or whose cluster has no label, get `INDETERMINABLE_ASPECT`.
    """
    n_clusters = max(round(CLUSTERS_PER_SENTENCE * len(vectors)), 1)
    kmeans = KMeans(n_clusters, n_init=1, max_iter=20, random_state=seed)
    cluster_ids = kmeans.fit_predict(vectors)
    # Per aspect, the mean number of term matches per sentence that a cluster needs for that label.
    thresholds = np.array([aspect.min_reliability for aspect in taxonomy.aspects])
    aspect_indices = np.full(len(vectors), INDETERMINABLE_ASPECT)
    for cluster_id in np.unique(cluster_ids):
        rows = cluster_ids == cluster_id
        aspect_indices[rows] = label_cluster(
            explicit_terms.extraction_counts[rows],
            explicit_terms.occurrence_counts[rows],
            thresholds,
        )
    has_term = explicit_terms.extraction_counts.any(axis=1)
    return np.where(has_term, INDETERMINABLE_ASPECT, aspect_indices)


def build_retrieved_training_set(
    texts: Sequence[str],
    explicit_terms: ExplicitTerms,
    implicit_aspects: Ints,
    weak_labels: WeakLabels,
    taxonomy: Taxonomy,
    has_too_few_labels: Bools,
) -> TrainingSet:
    """Label `texts` with their explicit and implicit aspects, and with weak labels for polarity.

    Only the columns marked in `has_too_few_labels` get targets, because labelled examples are more
    accurate where there are enough of them.
    """
    training_set = TrainingSet.from_unlabelled_texts(texts, taxonomy)
    # A view without the last column, which says whether the text has any opinion.
    aspect_targets = training_set.mention_targets[:, :ANY_OPINION_COLUMN]
    aspect_targets[:] = explicit_terms.extraction_counts > 0
    is_retrieved = implicit_aspects != INDETERMINABLE_ASPECT
    aspect_targets[is_retrieved, implicit_aspects[is_retrieved]] = 1
    has_aspect = aspect_targets.any(axis=1)

    # Without an aspect or opinion words, a short text has no opinion and a long one is unknown.
    is_short = np.array([len(tokenise_words(text)) <= MAX_NO_OPINION_WORDS for text in texts])
    training_set.mention_targets[:, ANY_OPINION_COLUMN] = np.select(
        [has_aspect | weak_labels.has_opinion_words, is_short], [1, 0], default=np.nan
    )
    if taxonomy.fallback_index is not None:
        aspect_targets[:, taxonomy.fallback_index] = np.where(
            has_aspect, 0, training_set.mention_targets[:, ANY_OPINION_COLUMN]
        )
    training_set.mention_targets[:, ~has_too_few_labels] = np.nan
    np.copyto(
        training_set.polarity_targets,
        weak_labels.p_positive[:, None],
        where=training_set.mention_targets == 1,
    )
    return training_set


def suggest_synonyms(
    clauses: pd.DataFrame,
    vectors: Floats,
    detector: MentionDetector,
    encode: EncodeFunction,
    seed: int = 0,
) -> pd.DataFrame:
    """Return terms of the distinct `clauses` that could be added to the taxonomy.

    A conditional random field that is trained on the taxonomy's term matches tags the candidates.
    Each is assigned to the aspect that `detector` finds most often in its clauses without a term
    match. `vectors` has the embeddings of `clauses`.
    """
    texts, quotes = clauses["text"].tolist()[:MAX_SYNONYM_CLAUSES], clauses["quote"].tolist()
    taxonomy = detector.taxonomy
    explicit_terms = find_explicit_terms(texts, taxonomy)
    has_term = explicit_terms.extraction_counts > 0
    is_mentioned = detector.apply_thresholds(
        detector.compute_probabilities(vectors[: len(texts)], has_term)
    )
    is_implicit = (is_mentioned & ~has_term).astype(int)
    suggestions = []
    for term, rows in sorted(_tag_new_terms(texts, explicit_terms, encode, seed).items()):
        if len(rows) < MIN_CLAUSES_PER_SYNONYM or not extract_content_words(term):
            continue
        # Select the aspect that most of the term's clauses imply, if enough of them agree.
        aspect_index = label_cluster(
            is_implicit[rows], explicit_terms.occurrence_counts[rows], MIN_SYNONYM_AGREEMENT
        )
        if aspect_index not in (INDETERMINABLE_ASPECT, taxonomy.fallback_index):
            example = quotes[rows[np.argmax(is_implicit[rows, aspect_index])]]
            suggestions.append((taxonomy.aspect_ids[aspect_index], term, len(rows), example))
    return pd.DataFrame(suggestions, columns=["aspect_id", "term", "n_clauses", "example"])


def _tag_new_terms(
    texts: Sequence[str], explicit_terms: ExplicitTerms, encode: EncodeFunction, seed: int
) -> dict[str, list[int]]:
    """Return each tagged term that overlaps no taxonomy term, with the rows that contain it."""
    sentences = [tokenise_words(text) for text in texts]
    # Mask the words that are too rare to be suggested, since each would need an embedding.
    counts = Counter(word for sentence in sentences for word in sentence)
    frequent_words = {word for word, count in counts.items() if count >= MIN_CLAUSES_PER_SYNONYM}
    masked_sentences = [
        [word if word in frequent_words else RARE_WORD_TOKEN for word in sentence]
        for sentence in sentences
    ]
    has_term = explicit_terms.extraction_counts.any(axis=1)
    training_rows = np.flatnonzero(has_term)[:MAX_TAGGER_TRAINING_CLAUSES]
    if not len(training_rows):
        return {}
    spans = explicit_terms.spans
    # No principal components of the embeddings (`n_axes=0`) and no spelling features: the tagger
    # must generalise from word clusters and context, not memorise the taxonomy's terms.
    tagger = TermTagger(
        encode, n_axes=0, sees_spelling=False, min_probability=0.15, max_iter=30, random_state=seed
    ).fit(
        [masked_sentences[row] for row in training_rows],
        [[(span.start, span.stop) for span in spans[row]] for row in training_rows],
    )
    rows_by_term = defaultdict(list)
    for row, term_bounds in enumerate(tagger.predict(masked_sentences)):
        for start, stop in term_bounds:
            if not any(start < span.stop and span.start < stop for span in spans[row]):
                rows_by_term[" ".join(sentences[row][start:stop])].append(row)
    return rows_by_term
