import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import adjusted_rand_score

from softabsa.app.config import TopicSettings
from softabsa.topics.graph_nmf import GraphNmf
from softabsa.topics.model import TopicModel
from softabsa.topics.registry import SUBSTRATES

ITERATIVE_SUBSTRATES = ["graph-nmf", "etm", "ctm"]


@pytest.fixture(scope="module")
def corpus(generate_reviews):
    """Return the texts of 200 reviews on four subjects, and their fake embeddings."""
    texts = generate_reviews(200, n_positive=0)
    return texts, HashingVectorizer(n_features=64).transform(texts).toarray()


@pytest.mark.parametrize("name", ITERATIVE_SUBSTRATES)
def test_topic_model_finds_generated_subjects_with_substrate(name, corpus):
    substrate = SUBSTRATES[name]()
    model = TopicModel(substrate, k_range=(4, 4), n_replicates=1, n_jobs=1).fit(*corpus)
    # A random labelling has an adjusted Rand index of 0. On 200 texts the embedded topic model has
    # local optima (0.54 to 1.0 over six seeds), and a CPU's rounding can change which one it
    # reaches. The other substrates reach 1.0 with every seed.
    min_adjusted_rand_index = 0.8 if name == "etm" else 0.9
    assert adjusted_rand_score(np.arange(200) % 4, model.predict(*corpus)) > min_adjusted_rand_index


@pytest.mark.parametrize("name", ITERATIVE_SUBSTRATES)
def test_coordinates_depend_on_seed_and_are_finite_for_text_without_words(name, corpus):
    texts, vectors = corpus
    rows = np.arange(100)
    substrate = (
        SUBSTRATES[name]().set_params(n_steps=5).fit([*texts, "?"], vectors[[*range(200), 0]])
    )
    first, same_seed, other_seed = (substrate.coordinates(rows, 3, seed) for seed in (1, 1, 2))
    assert first.shape == (100, 3)
    assert np.array_equal(first, same_seed)
    assert not np.allclose(first, other_seed)
    assert np.isfinite(substrate.coordinates(np.arange(100, 201), 3, 0)).all()  # "?" has no word


def test_graph_nmf_smoothing_reduces_distance_between_neighbours(corpus):
    def compute_neighbour_distance(smoothing):
        substrate = GraphNmf(smoothing=smoothing).fit(*corpus)
        factors = substrate.coordinates(np.arange(200), 8, seed=0)
        left, right = substrate._build_neighbour_graph(substrate.features_).nonzero()
        return np.square(factors[left] - factors[right]).sum() / np.square(factors).sum()

    assert (
        compute_neighbour_distance(smoothing=3)
        < compute_neighbour_distance(smoothing=0.3)
        < compute_neighbour_distance(smoothing=0)
    )


def test_topic_settings_accept_only_registered_substrates():
    assert [TopicSettings(substrate=name).substrate for name in SUBSTRATES] == list(SUBSTRATES)
    with pytest.raises(ValidationError, match="graph-nmf, lda, etm, ctm"):
        TopicSettings(substrate="nmf")


def test_default_substrate_does_not_import_other_substrate_modules():
    script = (
        "import sys; from softabsa.topics.registry import *; assert 'sklearn' not in sys.modules;"
        "SUBSTRATES[DEFAULT_SUBSTRATE](); print(*sys.modules)"
    )
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "softabsa.topics.substrates" in imported_modules
    assert not {"torch", "softabsa.topics.graph_nmf", "softabsa.topics.neural"} & set(
        imported_modules
    )
