from softabsa.evaluation import read_regression_set
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.words import tokenise_words


def test_regression_set_covers_every_aspect_and_has_valid_problem_ids():
    regression_set, taxonomy = read_regression_set(), Taxonomy.load()
    label_counts_by_aspect = regression_set["aspect_id"].value_counts()
    assert set(label_counts_by_aspect.index) == set(taxonomy.aspect_ids)
    assert label_counts_by_aspect.min() >= 12
    assert set(regression_set["problem_id"].dropna()) <= {
        problem.id for problem in taxonomy.problems
    }


def test_regression_set_is_disjoint_from_training_examples():
    taxonomy = Taxonomy.load()
    examples = [example.text for example in taxonomy.load_labelled_examples()]
    examples += [text for problem in taxonomy.problems for text in problem.examples]
    training_token_sequences = {
        tuple(tokenise_words(text.lower())) for text in examples + taxonomy.vague_complaints
    }
    assert [
        text
        for text in read_regression_set()["text"]
        if tuple(tokenise_words(text.lower())) in training_token_sequences
    ] == []
