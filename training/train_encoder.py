"""Continues the training of the bundled encoder, and replaces it. Run it with `make encoder`.

The argument is a CSV file with the columns `bank` and `content`: see `training.corpus`.
"""

import sys

import numpy as np
import pandas as pd
from rich.progress import Progress

from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import DEFAULT_ENCODER, WEIGHT_DELTA_FILE, save_weight_delta
from softabsa.encoding.pretrained import get_network_weights, load_pretrained_model
from softabsa.named.fine_tuned_encoder import (
    BUNDLED_ENCODER_DIRECTORY,
    FineTunedEncoder,
    load_bundled_encoder,
)
from softabsa.named.readout import ANY_PROBLEM_ID, OutputLayout, Readout
from softabsa.named.trainer import EncoderTrainer, Hyperparameters
from softabsa.named.training_set import build_labelled_training_set
from softabsa.problems.matching import build_catalogue_problems
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text
from training import corpus

HYPERPARAMETERS = Hyperparameters(
    epochs=3,
    word_learning_rate=1e-3,
    layer_learning_rate=2.5e-4,
    readout_learning_rate=3e-3,
    tokens_per_step=768,
    concatenation_rate=0.25,
    drift_loss_weight=1.0,
)


def build_layout(taxonomy: Taxonomy) -> OutputLayout:
    """Return the outputs for the aspects and the catalogue of `taxonomy`."""
    problem_ids = (*(problem.id for problem in taxonomy.problems), ANY_PROBLEM_ID)
    return OutputLayout(tuple(taxonomy.aspect_ids), problem_ids)


def train_encoder(
    reviews: pd.DataFrame, taxonomy: Taxonomy, settings: Hyperparameters = HYPERPARAMETERS
) -> EncoderTrainer:
    """Train a copy of the bundled encoder on `reviews` and the model-written examples."""
    # Each group has the mean number of times that one of its examples occurs per epoch.
    groups = [
        (corpus.read_real_examples(reviews[reviews["bank"] != corpus.HELD_OUT_BANK]), 1.0),
        (corpus.read_written_examples(), 1.0),
        (corpus.list_aspect_examples(taxonomy), 0.12),
        (corpus.list_catalogue_examples(taxonomy), 0.5),
    ]
    examples = [example for group, _ in groups for example in group]
    texts, layout = [normalise_text(text) for text, _ in examples], build_layout(taxonomy)
    fallback_columns = [
        *(column for column, aspect in enumerate(taxonomy.aspects) if aspect.fallback),
        *(layout.output_names.index(f"problem {id_}") for id_ in corpus.GENERAL_PROBLEM_IDS),
    ]
    encoder, model = load_bundled_encoder(), str(BUNDLED_ENCODER_DIRECTORY)
    targets, vectors = corpus.build_targets(examples, layout), encode_texts(model, texts)
    trainer = EncoderTrainer(model, texts, targets, layout, fallback_columns, vectors)
    trainer.copy_readout(encoder.readout, encoder.layout)
    with Progress() as progress:
        task = progress.add_task("Training", total=1)
        trainer.train(
            settings,
            seed=0,
            progress=lambda fraction: progress.update(task, completed=fraction),
            sampling_rates=np.array([rate for group, rate in groups for _ in group]),
        )
    return trainer


def save_bundled_readout(readout: Readout, taxonomy: Taxonomy) -> None:
    """Write the bundled encoder's other files, after its weight delta."""
    # Real reviews would add the words of other languages to the vocabulary, and people's names.
    vocabulary = build_labelled_training_set(taxonomy).list_opinion_words()
    encoder = FineTunedEncoder(
        BUNDLED_ENCODER_DIRECTORY, readout, build_layout(taxonomy), vocabulary
    )
    encoder.save()
    examples = [text for problem in build_catalogue_problems(taxonomy) for text in problem.examples]
    encoder.precompute_vectors([*map(normalise_text, examples + taxonomy.vague_complaints)])


def main(reviews_file: str) -> None:
    """Train on `reviews_file`, and store the weights as their difference from the base model's."""
    taxonomy = Taxonomy.load()
    trainer = train_encoder(pd.read_csv(reviews_file, keep_default_na=False), taxonomy)
    _, base_network = load_pretrained_model(DEFAULT_ENCODER)
    save_weight_delta(
        get_network_weights(trainer.network.cpu()),
        get_network_weights(base_network),
        DEFAULT_ENCODER,
        BUNDLED_ENCODER_DIRECTORY / WEIGHT_DELTA_FILE,
    )
    save_bundled_readout(trainer.get_readout(), taxonomy)


if __name__ == "__main__":
    main(*sys.argv[1:])
