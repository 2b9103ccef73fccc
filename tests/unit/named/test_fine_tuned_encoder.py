import pytest

from softabsa.encoding.inference import encode_texts
from softabsa.exceptions import SoftabsaError
from softabsa.named.fine_tuned_encoder import (
    BUNDLED_ENCODER_DIRECTORY,
    FineTunedEncoder,
    load_bundled_encoder,
)
from softabsa.named.readout import ANY_PROBLEM_ID
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text


def test_bundled_encoder_predicts_every_built_in_aspect_and_problem():
    layout, taxonomy = load_bundled_encoder().layout, Taxonomy.load()
    assert list(layout.aspect_ids) == taxonomy.aspect_ids, "run `make encoder`"
    assert layout.problem_ids == (*(problem.id for problem in taxonomy.problems), ANY_PROBLEM_ID)


def test_bundled_encoder_is_at_most_15_megabytes():
    assert sum(file.stat().st_size for file in BUNDLED_ENCODER_DIRECTORY.iterdir()) <= 15e6


@pytest.mark.parametrize(
    "file_name",
    [file.name for file in BUNDLED_ENCODER_DIRECTORY.iterdir()],
)
def test_load_bundled_encoder_replaces_corrupt_copy(tmp_path, file_name):
    directory = load_bundled_encoder(tmp_path).directory
    content = (directory / file_name).read_bytes()
    (directory / file_name).write_bytes(content[:200])
    with pytest.raises(SoftabsaError, match="is corrupt"):
        FineTunedEncoder.load(directory)
    assert load_bundled_encoder(tmp_path).directory == directory
    assert (directory / file_name).read_bytes() == content


def test_bundled_encoder_precomputed_vectors_match_computed_vectors():
    texts = [normalise_text(problem.examples[0]) for problem in Taxonomy.load().problems[::20]]
    texts.append("a text that is in no catalogue")
    precomputed = load_bundled_encoder().encode(texts)
    computed = encode_texts(str(BUNDLED_ENCODER_DIRECTORY), texts)
    assert (precomputed * computed).sum(axis=1).min() > 0.98  # cosine similarity
    assert precomputed[-1] == pytest.approx(computed[-1], abs=1e-6)
    assert load_bundled_encoder().encode([]).shape == (0, 384)
