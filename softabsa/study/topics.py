"""The study's topic experiments: the paper's K search and audit, and a comparison of substrates.

The paper is the Soft-Aspect paper. A keyword label is positive if the review contains one of its
keywords. NMF is non-negative matrix factorisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from time import process_time

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from softabsa.study.corpus import STUDY_SEED, Corpus
from softabsa.topics.audit import BootstrapAudit, run_bootstrap
from softabsa.topics.descriptions import extract_nmf_terms
from softabsa.topics.fitted import compute_soft_memberships
from softabsa.topics.k_search import N_KMEANS_STARTS, KSearch
from softabsa.topics.kmeans import WeightedPoints
from softabsa.topics.model import fit_topic_projection
from softabsa.topics.registry import SUBSTRATES
from softabsa.topics.substrates import SpectralTfidf, Substrate
from softabsa.utils.arrays import Bools, EncodeFunction, Floats, Ints, ProgressCallback

N_PAPER_REPLICATES = 50
PAPER_K = 4  # the number of topics at which the substrates are compared
PAPER_SUBSTRATE_TITLE = "Spectral-NMF, as in the paper"
MEMBERSHIP_THRESHOLD = 0.5
N_SUBSTRATE_RESAMPLES = 10
NPMI_EPSILON = 1e-12  # keeps the logarithm finite for words that never co-occur


@dataclass(frozen=True)
class ClusterSummary:
    """A cluster's size, its fraction of positive keyword labels, and its top NMF terms."""

    size: int
    positive_fraction: float
    terms: tuple[str, ...]


@dataclass(frozen=True)
class MembershipSummary:
    """The soft memberships at the paper's temperature of 1."""

    max_membership: float
    n_over_threshold: int
    """The number of reviews with a membership above `MEMBERSHIP_THRESHOLD`."""


@dataclass(frozen=True)
class PaperTopics:
    """The results of the paper's topic method. The dicts are keyed by K."""

    silhouettes: dict[int, float]
    audit: BootstrapAudit
    """`audit.k` is the K with the best silhouette on the whole corpus, not the bootstrap mode."""
    clusters: list[ClusterSummary]
    membership_summaries: dict[int, MembershipSummary]


def fit_paper_topics(corpus: Corpus, progress: ProgressCallback) -> PaperTopics:
    """Run the K search and the bootstrap audit on `corpus` with the paper's settings."""
    substrate = SpectralTfidf(regularisation=0, tokenizer=str.split).fit(corpus.cleaned_texts)
    k_search = KSearch(k_min=2, k_max=10)
    result = k_search.cluster_substrate(substrate, seed=STUDY_SEED)
    replicates = run_bootstrap(
        substrate,
        k_search,
        N_PAPER_REPLICATES,
        keep_duplicates=True,
        seed=STUDY_SEED,
        n_jobs=1,
        progress=progress,
    )
    counts = BootstrapAudit.from_best_ks(
        [replicate.best_k for replicate in replicates], k_search.k_values
    ).counts
    rows = np.arange(len(corpus))
    return PaperTopics(
        silhouettes=result.silhouettes,
        audit=BootstrapAudit(counts, result.best_k),
        clusters=describe_clusters(corpus, result.labels[result.best_k]),
        membership_summaries={
            k: _summarise_memberships(substrate.coordinates(rows, k, STUDY_SEED), result.labels[k])
            for k in k_search.k_values
        },
    )


def describe_clusters(corpus: Corpus, labels: Ints) -> list[ClusterSummary]:
    """Summarise each cluster of `labels`, in label order."""
    return [
        describe_cluster(corpus, np.flatnonzero(labels == label)) for label in np.unique(labels)
    ]


def describe_cluster(corpus: Corpus, rows: Ints) -> ClusterSummary:
    """Summarise the reviews of `corpus` at the indices `rows`."""
    terms = extract_nmf_terms(corpus.tfidf[rows], corpus.terms)
    return ClusterSummary(len(rows), float(corpus.is_positive[rows].mean()), terms)


def _summarise_memberships(coordinates: Floats, labels: Ints) -> MembershipSummary:
    coordinates = normalize(coordinates)
    centroids = np.array([coordinates[labels == label].mean(axis=0) for label in np.unique(labels)])
    max_memberships = compute_soft_memberships(coordinates, centroids, temperature=1).max(axis=1)
    return MembershipSummary(
        float(max_memberships.max()), int((max_memberships > MEMBERSHIP_THRESHOLD).sum())
    )


@dataclass(frozen=True)
class Coherence:
    """Two topic coherence metrics: normalised pointwise mutual information (NPMI) and C_v."""

    npmi: float
    c_v: float
    """The mean cosine between each word's NPMI vector and the sum of its topic's vectors."""


def compute_coherence(
    topics: Sequence[Sequence[str]], documents: Sequence[Sequence[str]]
) -> Coherence:
    """Return the mean coherence of the `topics` (word lists) that have at least two words.

    Every word of a topic must occur in `documents`.
    """
    word_sets = [set(tokens) for tokens in documents]
    matrices = [_compute_npmi_matrix(words, word_sets) for words in topics if len(words) > 1]
    return Coherence(
        npmi=float(np.mean([npmi[np.triu_indices_from(npmi, 1)].mean() for npmi in matrices])),
        c_v=float(np.mean([_compute_c_v(npmi) for npmi in matrices])),
    )


def _compute_npmi_matrix(words: Sequence[str], word_sets: Sequence[set[str]]) -> Floats:
    occurrences = np.array(
        [[word in word_set for word_set in word_sets] for word in words], dtype=float
    )
    p_joint = occurrences @ occurrences.T / len(word_sets)
    p_marginal = p_joint.diagonal()
    pmi = np.log((p_joint + NPMI_EPSILON) / np.outer(p_marginal, p_marginal))
    npmi = pmi / -np.log(p_joint + NPMI_EPSILON)
    # For words that occur in every review, NPMI is 0 / 0, whose limit is 1.
    return np.asarray(np.where(p_joint == 1, 1.0, npmi))


def _compute_c_v(npmi: Floats) -> float:
    """Return the mean cosine between each word's row of `npmi` and the sum of all rows."""
    return float((normalize(npmi) @ normalize(npmi.sum(axis=0, keepdims=True)).T).mean())


@dataclass(frozen=True)
class SubstrateResult:
    """One substrate's clusters at `PAPER_K`, and their quality metrics."""

    clusters: list[ClusterSummary]
    coherence: Coherence
    stability: float
    """The mean adjusted Rand index between the clusters of a resample and of the whole corpus."""
    cpu_seconds: float
    """The mean CPU time to fit one resample."""
    temperature: float
    """The calibrated softmax temperature."""
    is_member: Bools
    """Shape (n_aspects, n_reviews): whether the membership exceeds `MEMBERSHIP_THRESHOLD`."""


def compare_substrates(
    corpus: Corpus, encode: EncodeFunction, progress: ProgressCallback
) -> dict[str, SubstrateResult]:
    """Evaluate the paper's substrate and every installed one; return the results by title."""
    substrates: dict[str, Substrate] = {PAPER_SUBSTRATE_TITLE: SpectralTfidf(regularisation=0)}
    substrates |= {spec.title: spec() for spec in SUBSTRATES.values() if spec.is_installed}
    vectors = encode([review.text for review in corpus.reviews])
    results = {}
    for title, substrate in substrates.items():
        if "tokenizer" in substrate.get_params():
            substrate.set_params(tokenizer=str.split)  # the paper's preprocessing is already done
        results[title] = _evaluate_substrate(
            substrate.fit(corpus.cleaned_texts, vectors), corpus, vectors
        )
        progress(len(results) / len(substrates))
    return results


def _evaluate_substrate(substrate: Substrate, corpus: Corpus, vectors: Floats) -> SubstrateResult:
    points = WeightedPoints(substrate.coordinates(np.arange(len(corpus)), PAPER_K, STUDY_SEED))
    labels = points.run_kmeans(
        points.initialise_centres(PAPER_K, N_KMEANS_STARTS, np.random.default_rng(STUDY_SEED))
    ).labels
    start_time = process_time()
    replicates = run_bootstrap(
        substrate, KSearch(PAPER_K, PAPER_K), N_SUBSTRATE_RESAMPLES, seed=STUDY_SEED, n_jobs=1
    )
    cpu_seconds = (process_time() - start_time) / N_SUBSTRATE_RESAMPLES
    adjusted_rand_indices = [
        adjusted_rand_score(labels[replicate.rows], replicate.labels[PAPER_K])
        for replicate in replicates
    ]
    clusters = describe_clusters(corpus, labels)
    texts = corpus.cleaned_texts
    features = vectors if substrate.reads == "vectors" else corpus.tfidf.toarray()
    projection = fit_topic_projection(texts, features, points.unit_vectors, labels)
    return SubstrateResult(
        clusters=sorted(clusters, key=lambda cluster: -cluster.size),
        coherence=compute_coherence([cluster.terms for cluster in clusters], corpus.documents),
        stability=float(np.mean(adjusted_rand_indices)),
        cpu_seconds=cpu_seconds,
        temperature=projection.temperature,
        is_member=projection.compute_memberships(texts, features).T > MEMBERSHIP_THRESHOLD,
    )
