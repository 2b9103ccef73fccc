from math import exp

import numpy as np
import pytest
import torch

from softabsa.polarity.head import Loss
from softabsa.study.pooling_head import PoolingHeads, SequenceDataset, encode_token_sequences

LOSSES = [Loss(), Loss(weights=(0.6, 3), gamma=2)]


def generate_dataset(n_rows, seed):
    """Return random sequences that are positive if they contain token 1."""
    sequences = np.zeros((n_rows, 80), dtype=int)
    sequences[:, :3] = np.random.default_rng(seed).integers(1, 13, (n_rows, 3))
    return SequenceDataset(sequences, (sequences == 1).any(axis=1))


def test_encode_token_sequences_drops_unknown_tokens_and_keeps_last_80():
    short, long = encode_token_sequences(
        [["b", "?", "a"], ["a"] * 5 + ["b"] * 80], {"a": 1, "b": 2}
    )
    assert short.tolist() == [2, 1] + [0] * 78
    assert long.tolist() == [2] * 80


def test_pooling_heads_apply_equation_2_to_max_pooled_embeddings():
    """Equation 2 of the Soft-Aspect paper is one sigmoid unit."""
    heads = PoolingHeads([Loss()], n_tokens=2, seed=0)
    with torch.no_grad():
        heads.embedding.zero_()[:, 0, :2] = torch.tensor([[0, 0.5], [1, -1], [-2, 3]])
        heads.dense.zero_()[0, 0, :2] = torch.tensor([2, -1])
        heads.bias.fill_(0.25)
    sequences = encode_token_sequences([["a"], ["a", "b"], []], {"a": 1, "b": 2})
    # With the padding's row, the pooled vectors are (1, 0.5), (1, 3) and (0, 0.5).
    expected = [1 / (1 + exp(-logit)) for logit in (1.75, -0.75, -0.25)]
    assert heads.predict_positive_probability(sequences)[0] == pytest.approx(expected)


def test_pooling_heads_use_keras_initial_weights():
    heads = PoolingHeads([Loss()], n_tokens=1000, seed=0)
    assert heads.embedding.abs().max().item() == pytest.approx(0.05, abs=1e-4)
    assert 0.3 < heads.dense.abs().max() <= (6 / 33) ** 0.5
    assert not heads.bias.any()


@pytest.mark.parametrize("head_index", [0, 1])
def test_pooling_heads_match_separately_trained_reference_network(head_index):
    train, validation = generate_dataset(100, seed=0), generate_dataset(20, seed=1)
    initial_heads = PoolingHeads([Loss()], n_tokens=12, seed=7)
    embedding, dense = torch.nn.Embedding(13, 32), torch.nn.Linear(32, 1)
    embedding.weight.data, dense.weight.data = (
        initial_heads.embedding.data[:, 0],
        initial_heads.dense.data[0],
    )
    dense.bias.data.zero_()
    optimiser = torch.optim.Adam([*embedding.parameters(), *dense.parameters()], eps=1e-7)

    def compute_logits(dataset):
        return dense(embedding(torch.tensor(dataset.sequences)).amax(dim=1))[:, 0]

    def compute_loss(dataset):
        classes, loss = torch.tensor(dataset.is_positive).long(), LOSSES[head_index]
        p_true_class = (compute_logits(dataset) * (2 * classes - 1)).sigmoid()
        weights = torch.tensor(loss.weights)[classes]
        return -(weights * (1 - p_true_class) ** loss.gamma * p_true_class.log()).mean()

    checkpoints = []
    for _ in range(10):
        for batch in torch.randperm(100, generator=initial_heads.generator).split(32):
            optimiser.zero_grad()
            compute_loss(train[batch.numpy()]).backward()
            optimiser.step()
        checkpoints.append(
            (compute_loss(validation).item(), compute_logits(validation).sigmoid().tolist())
        )

    heads = PoolingHeads(LOSSES, n_tokens=12, seed=7).fit(train, validation)
    assert heads.predict_positive_probability(validation.sequences)[head_index] == pytest.approx(
        min(checkpoints)[1], abs=1e-4
    )


def test_pooling_heads_keep_epoch_with_lowest_validation_loss():
    train = generate_dataset(100, seed=0)
    inverted = SequenceDataset(train.sequences, ~train.is_positive)
    after_one_epoch, after_five_epochs = (
        PoolingHeads([Loss()], n_tokens=12, seed=0).fit(train, inverted, epochs)
        for epochs in (1, 5)
    )
    assert np.array_equal(
        after_one_epoch.predict_positive_probability(train.sequences),
        after_five_epochs.predict_positive_probability(train.sequences),
    )
