import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.app.modelling.inputs import MAX_TRAINING_REVIEWS, compute_app_cap
from softabsa.app.storage.embedding_cache import VectorCache, compact_shards
from softabsa.utils.cache import InMemoryEmbeddingCache


@given(st.lists(st.lists(st.integers(0, 30).map(str), max_size=20), max_size=6))
def test_vector_cache_encodes_each_text_once_and_preserves_order(tmp_path_factory, batches):
    directory, encoded_texts = tmp_path_factory.mktemp("vectors"), []

    def encode(texts):
        encoded_texts.extend(texts)
        return np.array([[float(text or 0), 1] for text in texts])

    for texts in batches:
        assert VectorCache(directory, encode)(texts)[:, 0].tolist() == list(map(float, texts))
    assert len(encoded_texts) == len(set(encoded_texts))


@given(st.lists(st.lists(st.integers(0, 30).map(str), max_size=20), max_size=6))
def test_in_memory_cache_encodes_each_text_once(batches):
    encoded_texts = []

    def encode(texts):
        encoded_texts.extend(texts)
        return np.array([[float(text or 0), 1] for text in texts])

    cache = InMemoryEmbeddingCache(encode)
    for texts in batches:
        assert cache(texts)[:, 0].tolist() == list(map(float, texts))
    assert len(encoded_texts) == len(set(encoded_texts))


def test_vector_cache_returns_equal_vectors_on_miss_and_hit(cache):
    missed_vectors = cache(["0.1", "0.7"])
    assert missed_vectors.dtype == np.float32
    assert cache(["0.1", "0.3", "0.7"])[[0, 2]].tolist() == missed_vectors.tolist()


@pytest.fixture
def cache(tmp_path):
    """A cache whose vector for "x" is [x, 1]. `encoded_texts` lists the texts of its misses."""

    def encode(texts):
        cache.encoded_texts.extend(texts)
        return np.array([[float(text), 1] for text in texts])

    cache = VectorCache(tmp_path, encode)
    cache.encoded_texts = []
    return cache


@pytest.mark.parametrize("suffix", ["keys", "vectors"])
@pytest.mark.parametrize("n_bytes", [0, 20, -2])  # a negative value removes bytes from the end
def test_vector_cache_re_encodes_truncated_shard(cache, suffix, n_bytes):
    cache(["1", "2"])
    [file] = cache.directory.glob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:n_bytes])
    assert VectorCache(cache.directory, cache._encode)(["2", "1"])[:, 0].tolist() == [2, 1]


def test_compact_shards_keeps_vectors_and_encode_read_only_writes_none(cache):
    texts = [str(n) for n in range(30)]
    for text in texts:
        cache([text])
    compact_shards(cache.directory)
    assert len([*cache.directory.iterdir()]) == 2  # one shard: its keys and its vectors
    assert cache.encode_read_only([*texts, "30"])[:, 0].tolist() == [*range(31)]
    assert cache.encoded_texts == [*texts, "30"]
    assert len([*cache.directory.iterdir()]) == 2  # one shard: its keys and its vectors


@pytest.mark.parametrize(
    ("review_counts", "expected_cap"),
    [
        ([7000, 3000, 400], 3000),
        ([9000, 5], 2000),
        ([50_000], 20_000),
        ([90_000, 80_000, 2000], 9000),
    ],
)
def test_compute_app_cap_limits_largest_app(review_counts, expected_cap):
    """`review_counts` has one count per app. The cap limits each app's training reviews."""
    assert compute_app_cap(review_counts) == expected_cap


@given(st.lists(st.integers(1, 100_000), max_size=30))
def test_compute_app_cap_bounds_total_sample_size(review_counts):
    assert (
        sum(min(count, compute_app_cap(review_counts)) for count in review_counts)
        <= MAX_TRAINING_REVIEWS
    )
