"""Tests of the encoder trainer, on a transformer that is small enough to train in seconds."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import WEIGHT_DELTA_FILE, save_weight_delta
from softabsa.encoding.pretrained import get_network_weights, load_pretrained_model
from softabsa.named.augmentation import augment_parts, combine_targets
from softabsa.named.fine_tuned_encoder import FineTunedEncoder
from softabsa.named.readout import OutputLayout
from softabsa.named.trainer import EncoderTrainer, Hyperparameters
from softabsa.utils.arrays import compute_logits
from training.corpus import UNKNOWN_PROBLEMS, build_targets

LABELS_BY_TEXT = {
    "the fees are high": ["fees-", "too_dear"],
    "my code never came": ["login-", UNKNOWN_PROBLEMS],
    "so slow": ["speed+"],
}
TEXTS = list(LABELS_BY_TEXT)
LAYOUT = OutputLayout(("fees", "login", "speed"), ("too_dear", "(any)"))


@pytest.fixture
def trainer(tiny_encoder_directory):
    examples = list(LABELS_BY_TEXT.items()) * 10
    trainer = EncoderTrainer(
        str(tiny_encoder_directory), TEXTS * 10, build_targets(examples, LAYOUT), LAYOUT
    )
    settings = Hyperparameters(epochs=3, readout_learning_rate=0.02, concatenation_rate=0.4)
    trainer.train(settings, seed=0, sampling_rates=np.full(30, 1.5))
    return trainer


@pytest.fixture
def trained_encoder(trainer, tmp_path):
    trainer.tokenizer.save_pretrained(directory := tmp_path / "trained")
    trainer.network.save_pretrained(directory)
    FineTunedEncoder(directory, trainer.get_readout(), LAYOUT, vocabulary=[]).save()
    return FineTunedEncoder.load(directory)


def test_encode_passages_reproduces_the_trainers_logits(trainer, trained_encoder):
    passages = trained_encoder.encode_passages(TEXTS)
    logits = compute_logits(passages.vectors, trained_encoder.readout.vector_weights)
    logits += passages.attention_logits
    assert logits == pytest.approx(trainer.predict_logits(TEXTS), abs=0.3)
    assert (logits[:, :3] > 0).tolist() == np.eye(3, dtype=bool).tolist()
    assert (logits[:, LAYOUT.polarities].diagonal() > 0).tolist() == [False, False, True]


def test_encode_passages_attends_to_the_words_of_each_aspect(trained_encoder):
    passages = trained_encoder.encode_passages(["my code never came the fees are high"])
    fees_index, login_index = passages.peak_word_indices[0, :2]
    assert login_index < 4 <= fees_index


def test_save_weight_delta_reproduces_trained_encoder(
    tiny_encoder_directory, trainer, trained_encoder, tmp_path
):
    (directory := tmp_path / "weight_delta").mkdir()
    _, base_network = load_pretrained_model(str(tiny_encoder_directory))
    save_weight_delta(
        get_network_weights(trainer.network),
        get_network_weights(base_network),
        str(tiny_encoder_directory),
        directory / WEIGHT_DELTA_FILE,
    )
    vectors, expected = encode_texts(str(directory), TEXTS), trained_encoder.encode(TEXTS)
    base_vectors = encode_texts(str(tiny_encoder_directory), TEXTS)
    assert abs(vectors - expected).max() < abs(base_vectors - expected).max() / 5


def test_copy_readout_matches_outputs_by_id(trainer, trained_encoder):
    layout = OutputLayout(("speed", "new", "fees"), LAYOUT.problem_ids)
    new_trainer = EncoderTrainer(str(trained_encoder.directory), TEXTS, np.eye(3, 10), layout)
    new_trainer.copy_readout(trained_encoder.readout, LAYOUT)
    new_columns, old_columns = [0, 2, 3, 4, 6, 7, 8, 9], [2, 0, 3, 6, 4, 7, 8, 9]
    assert new_trainer.predict_logits(TEXTS)[:, new_columns] == pytest.approx(
        trainer.predict_logits(TEXTS)[:, old_columns], abs=1e-4
    )


def test_combine_targets_keeps_unknown_labels_unknown_and_drops_the_fallback():
    part_targets = build_targets(list(LABELS_BY_TEXT.items()), LAYOUT).astype(float)
    # The columns are four mentions, four polarities and two problems. "speed" is the fallback.
    targets = combine_targets(part_targets[[[0, 1], [1, 2]]], LAYOUT, np.array([2]))
    nan = np.nan
    np.testing.assert_array_equal(
        targets, [[1, 1, 0, 1, 0, 0, nan, 0, 1, 1], [0, 1, 0, 1, nan, 0, 1, 0.5, nan, nan]]
    )


@given(st.lists(st.sampled_from(["a b. c", "d!", "e, f"]), min_size=1), st.integers())
def test_augment_parts_records_the_offset_of_each_part_and_sentence(parts, seed):
    augmented = augment_parts(parts, random.Random(seed))
    text = augmented.text
    assert [text[offset] for offset in augmented.part_offsets] == [part[0] for part in parts]
    first_letters = {text[offset : offset + 1] for offset in augmented.statement_offsets}
    assert first_letters <= {"a", "c", "d", "e", ""}
