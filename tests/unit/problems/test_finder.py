from dataclasses import replace

import numpy as np
import pytest

from softabsa.problems.discovery import discover_problems
from softabsa.problems.finder import ProblemFinder
from softabsa.problems.matching import ProblemMatcher
from tests.support.toy_problems import (
    CATALOGUE,
    VAGUE_COMPLAINTS,
    encode_words,
    generate_texts,
    make_clauses,
)

# Texts that contain no new problem: reports of the catalogue's problems, and vague complaints.
BASELINE_TEXTS = [
    text for problem in CATALOGUE for text in generate_texts(problem.id, 25)
] + VAGUE_COMPLAINTS * 10


def run_discovery(texts, existing_problems=CATALOGUE, retained_ids=(), **columns):
    """Discover problems in `texts`. `columns` are added to the clause table."""
    matcher = ProblemMatcher(existing_problems, VAGUE_COMPLAINTS, encode_words)
    return discover_problems(make_clauses(texts, **columns), matcher, encode_words, retained_ids)


def get_subjects(problems):
    """Return the distinct first words of each problem's examples: `generate_texts`'s keywords."""
    return sorted(
        sorted({example.split()[0] for example in problem.examples}) for problem in problems
    )


def test_discover_problems_finds_only_subjects_outside_the_catalogue():
    assert run_discovery(BASELINE_TEXTS) == run_discovery([]) == []
    [discovered] = run_discovery(BASELINE_TEXTS + generate_texts("battery", 5))
    assert set(discovered.examples) == set(generate_texts("battery", 5))
    assert (discovered.origin, discovered.name.split()[0]) == ("found", "Battery")
    assert discovered.stability > 0.9  # mean Jaccard index under resampling


def test_discover_problems_without_catalogue_finds_all_specific_subjects():
    assert get_subjects(run_discovery(BASELINE_TEXTS, existing_problems=[])) == [
        ["crash"],
        ["fee"],
        ["login"],
        ["transfer"],
    ]


def test_discover_problems_accepts_three_reports_only_if_close_in_time():
    def is_discovered(time_ranks):
        # A time rank is a review's index in its app's chronological order.
        other_ranks = [rank for rank in range(103) if rank not in time_ranks]
        texts = (
            generate_texts("battery", 3)
            + generate_texts("advert", 50)
            + generate_texts("login", 50)
        )
        discovered = run_discovery(
            texts, existing_problems=[], app_id="bank", time_rank=[*time_ranks, *other_ranks]
        )
        return ["battery"] in get_subjects(discovered)

    assert is_discovered([100, 101, 102])
    assert not is_discovered([3, 50, 99])


def test_discover_problems_is_independent_of_row_order():
    texts = BASELINE_TEXTS + generate_texts("battery", 7) + generate_texts("advert", 30)
    assert run_discovery(texts) == run_discovery(
        np.random.default_rng(0).permutation(texts).tolist()
    )


def test_discover_problems_refit_keeps_id_name_and_examples():
    [original] = run_discovery(BASELINE_TEXTS + generate_texts("battery", 5))
    refitted = run_discovery(
        BASELINE_TEXTS + generate_texts("battery", 15) + generate_texts("advert", 6),
        [*CATALOGUE, original],
    )
    [updated] = [problem for problem in refitted if problem.id == original.id]
    assert get_subjects(refitted) == [["advert"], ["battery"]]
    assert (updated.name, updated.examples) == (original.name, original.examples)


def test_discover_problems_drops_problem_that_no_longer_clusters_unless_retained():
    [original] = run_discovery(BASELINE_TEXTS + generate_texts("battery", 5))
    single_example_problem = replace(
        original, examples=original.examples[-1:], name="Words of an erased review"
    )
    texts = BASELINE_TEXTS + generate_texts("advert", 2)
    assert run_discovery(texts, [*CATALOGUE, single_example_problem]) == []
    [retained] = run_discovery(
        texts, [*CATALOGUE, single_example_problem], retained_ids={original.id}
    )
    assert (retained.id, retained.name.lower()) == (original.id, single_example_problem.examples[0])


def test_problem_finder_clusters_texts_without_a_cluster_count():
    texts = [
        *(f"The {item} in my room is leaking" for item in ("shower", "tap", "bath tap", "sink")),
        *(
            f"Breakfast was served cold {suffix}"
            for suffix in ("today", "again", "twice", "on Sunday")
        ),
        *(
            f"No space in the car park {suffix}"
            for suffix in ("at night", "again", "at noon", "for us")
        ),
        "worst ever",
        None,
    ]
    finder = ProblemFinder().fit(texts)
    label_sets = [set(finder.labels_[start : start + 4]) for start in (0, 4, 8, 12)]
    # Each group of four texts has its own label, and the last two texts have none (-1).
    assert sorted(map(sorted, label_sets)) == [[-1], [0], [1], [2]]
    assert list(finder.predict(["our breakfast was cold"])) == [finder.labels_[4]]
    with pytest.raises(ValueError, match="must be a sequence of reviews"):
        finder.fit("one string")
