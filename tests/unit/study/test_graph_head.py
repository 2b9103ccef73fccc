from dataclasses import replace

import numpy as np
import pytest
import torch

from softabsa.study.graph_head import (
    EncodedTokens,
    GraphHead,
    TokenGraph,
    build_attention_tree,
    build_dependency_trees,
    has_dependency_parser,
)


def generate_graphs(n_graphs, seed):
    """Token 0 is the aspect. Its only edge is to token 1 if positive, or token 2 if negative."""
    rng = np.random.default_rng(seed)
    graphs, y_true = [], rng.random(n_graphs) < 0.5
    for is_positive in y_true:
        size = rng.integers(3, 7)
        edges = np.zeros((size, size), bool)
        edges[0, 1 if is_positive else 2] = True
        states = np.eye(size, 8, dtype=np.float32)
        graphs.append(TokenGraph(states, edges | edges.T, np.arange(size) == 0, np.zeros(8), 0.0))
    return graphs, y_true


@pytest.fixture(scope="module")
def head():
    return GraphHead().fit(*generate_graphs(400, seed=0), generate_graphs(40, seed=1))


def test_graph_head_learns_label_encoded_only_in_edges(head):
    graphs, y_true = generate_graphs(100, seed=2)
    assert ((head.predict_positive_probability(graphs) > 0.5) == y_true).all()
    edgeless_graphs = [replace(graph, edges=np.zeros_like(graph.edges)) for graph in graphs]
    assert ((head.predict_positive_probability(edgeless_graphs) > 0.5) == y_true).mean() < 0.65


def test_graph_head_prediction_is_independent_of_batch(head):
    graphs, _ = generate_graphs(40, seed=3)
    unbatched = np.concatenate([head.predict_positive_probability([graph]) for graph in graphs])
    assert head.predict_positive_probability(graphs) == pytest.approx(unbatched, abs=1e-5)


def test_graph_head_keeps_initial_logit_if_training_increases_validation_loss():
    graphs, _ = generate_graphs(200, seed=0)
    graphs = [replace(graph, initial_logit=0.01) for graph in graphs]
    head = GraphHead().fit(graphs, np.ones(200, bool), (graphs, np.zeros(200, bool)))
    # 0.5025 is the sigmoid of the initial logit.
    assert head.predict_positive_probability(graphs) == pytest.approx(0.5025, abs=1e-4)


def test_build_attention_tree_keeps_strongest_edges_and_skips_special_tokens():
    attention = torch.full((5, 5), 0.01)
    attention[:, 0] = 0.9
    attention[1, 3], attention[3, 2], attention[1, 2] = 0.5, 0.4, 0.3
    assert np.argwhere(build_attention_tree(attention)).tolist() == [[1, 3], [2, 3], [3, 1], [3, 2]]


@pytest.mark.skipif(not has_dependency_parser(), reason="needs spaCy and its English model")
def test_build_dependency_trees_connects_subword_tokens_to_head():
    text = "They blocked my new cards"
    spans = np.array([(0, 0), (0, 4), (5, 12), (13, 15), (16, 19), (20, 24), (24, 25), (0, 0)])
    [edges] = build_dependency_trees(
        [text], [EncodedTokens(states=None, spans=spans, attention_tree=None)]
    )
    pairs = {tuple(pair) for pair in np.argwhere(np.triu(edges, 1)).tolist()}
    assert pairs == {(1, 2), (2, 5), (2, 6), (3, 5), (3, 6), (4, 5), (4, 6), (5, 6)}
