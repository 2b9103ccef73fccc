import numpy as np
import pandas as pd
import pytest

from softabsa.encoding.encoder import SentenceEncoder
from softabsa.named.cluster_labels import INDETERMINABLE_ASPECT, label_cluster
from softabsa.named.retrieval import find_explicit_terms, retrieve_implicit_aspects
from softabsa.named.scdv import SCDV
from softabsa.named.term_tagger import TermTagger
from softabsa.taxonomy.schema import Taxonomy

# Term counts of five sentences (rows) for two aspects. Occurrences also count a term inside a
# longer one, and extractions do not. Each aspect is extracted twice, so its reliability
# (extractions per sentence) is 2 / 5. The first has one more occurrence, which breaks the tie.
EXTRACTIONS = np.array([[1, 0], [1, 0], [0, 1], [0, 1], [0, 0]])
OCCURRENCES = EXTRACTIONS + np.array([[0, 0], [0, 0], [1, 0], [0, 0], [0, 0]])


@pytest.mark.parametrize(
    ("extractions", "occurrences", "min_reliability", "expected"),
    [
        (EXTRACTIONS, OCCURRENCES, 0.4, 0),
        (EXTRACTIONS, OCCURRENCES, np.array([0.41, 0.1]), INDETERMINABLE_ASPECT),
        (EXTRACTIONS, EXTRACTIONS, 0.1, INDETERMINABLE_ASPECT),
        (EXTRACTIONS[1:], 9 * OCCURRENCES[1:] * [1, 0] + EXTRACTIONS[1:], 0.1, 1),
        (0 * EXTRACTIONS, OCCURRENCES, 0, INDETERMINABLE_ASPECT),
    ],
)
def test_label_cluster_selects_most_extracted_aspect_that_reaches_min_reliability(
    extractions, occurrences, min_reliability, expected
):
    assert label_cluster(extractions, occurrences, min_reliability) == expected


@pytest.mark.parametrize("vectoriser", [SentenceEncoder(), SCDV(n_dimensions=4, n_clusters=2)])
def test_retrieve_implicit_aspects_labels_sentences_by_their_cluster(vectoriser):
    aspects = [{"id": name, "name": name, "terms": [name]} for name in ("price", "battery")]
    taxonomy = Taxonomy(aspects=aspects)
    suffixes = ["today", "again", "now", "sadly", "indeed", "really", "though", "here", "there"]
    texts = [f"the price takes so much money {suffix}" for suffix in suffixes]
    texts += [f"battery dies before noon uncharged {suffix}" for suffix in suffixes]
    texts += ["takes so much money", "dies before noon uncharged"]
    explicit_terms = find_explicit_terms(texts, taxonomy)
    aspect_indices = retrieve_implicit_aspects(
        explicit_terms, vectoriser.fit_transform(texts), taxonomy
    )
    # Only the last two texts contain no term, so only they get an implicit aspect.
    assert aspect_indices.tolist() == [INDETERMINABLE_ASPECT] * 18 + [0, 1]


def test_term_tagger_tags_unseen_term():
    terms = ["keyboard", "battery", "screen", "fan", "camera", "hinge", "charger", "speaker"]
    # Each template is paired with the word index of its term.
    templates = [("the {} is broken", 1), ("i love the {} a lot", 3), ("my {} stopped working", 1)]
    rows = pd.DataFrame(
        [
            (template.format(term).split(), [(index, index + 1)])
            for term in terms
            for template, index in templates
        ]
    )
    # Column 0 holds the tokenised sentences, and column 1 the (start, stop) indices of their terms.
    tagger = TermTagger(SentenceEncoder().transform).fit(rows[0], rows[1])
    assert tagger.predict([["the", "trackpad", "is", "broken"], []]) == [[(1, 2)], []]
