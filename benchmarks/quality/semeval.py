"""Aspect term extraction F1 of `TermTagger` on the SemEval-2014 Task 4 laptop reviews."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.product import print_table
from benchmarks.quality.metrics import N_RESAMPLES, format_with_interval
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.named.term_tagger import TermBounds, TermTagger

TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
N_TUNING_SENTENCES = 650


def measure_semeval(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the exact-match term F1 on the test set, or on the last training sentences."""
    sentences, terms = _read_sentences("semeval2014-laptop-train-v2.xml")
    test_sentences, test_terms = _read_sentences("semeval2014-laptops-test-gold.xml")
    if use_tuning_split:
        split_index = -N_TUNING_SENTENCES
        test_sentences, test_terms = sentences[split_index:], terms[split_index:]
        sentences, terms = sentences[:split_index], terms[:split_index]
    predicted_terms = (
        TermTagger(SentenceEncoder().transform).fit(sentences, terms).predict(test_sentences)
    )
    # Per sentence: the numerator and the denominator of F1.
    counts = np.array(
        [
            (2 * len({*predicted} & {*expected}), len(predicted) + len(expected))
            for predicted, expected in zip(predicted_terms, test_terms, strict=True)
        ]
    )
    n_sentences = len(counts)
    resamples = np.random.default_rng(0).multinomial(
        n_sentences, np.full(n_sentences, 1 / n_sentences), N_RESAMPLES
    )
    numerator, denominator = (np.vstack([np.ones(n_sentences), resamples]) @ counts).T
    print_table(
        f"SemEval laptops ({n_sentences} sentences)",
        [{"Term F1": format_with_interval(numerator / denominator)}],
    )


def _read_sentences(name: str) -> tuple[list[list[str]], list[list[TermBounds]]]:
    """Return the tokens and the aspect terms' token bounds of each sentence in file `name`."""
    sentences, terms = [], []
    for sentence in ElementTree.parse(get_data_directory() / "gold" / name).iter("sentence"):
        tokens = list(TOKEN_PATTERN.finditer(sentence.findtext("text")))
        ends, starts = [token.end() for token in tokens], [token.start() for token in tokens]
        sentences.append([token[0] for token in tokens])
        terms.append(
            [
                (
                    int(np.searchsorted(ends, int(term.get("from")), side="right")),
                    int(np.searchsorted(starts, int(term.get("to")))),
                )
                for term in sentence.iter("aspectTerm")
            ]
        )
    return sentences, terms
