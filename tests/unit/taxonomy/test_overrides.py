import pytest

from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import Taxonomy

EXTENSION_TOML = """
extends = "built-in"
remove = ["rewards"]

[[aspects]]
id = "agents"
name = "Agents"
terms = ["agent"]
[[aspects.problems]]
id = "no-float"
name = "The agent has no cash"
examples = ["the kiosk never has money"]

[[aspects]]
id = "cost"
formerly = ["fees"]
terms = ["tariff"]
remove_terms = ["tax"]
"""


def load_taxonomy(directory, toml):
    (directory / "taxonomy.toml").write_text(toml)
    return Taxonomy.load(directory / "taxonomy.toml")


def test_taxonomy_extension_adds_changes_renames_and_removes_aspects(tmp_path):
    built_in, extended = Taxonomy.load(), load_taxonomy(tmp_path, EXTENSION_TOML)
    remaining_ids = [id_.replace("fees", "cost") for id_ in built_in.aspect_ids if id_ != "rewards"]
    assert extended.aspect_ids == [*remaining_ids, "agents"]
    cost, fees = (
        extended.aspects[extended.aspect_indices["fees"]],
        built_in.aspects[built_in.aspect_indices["fees"]],
    )
    assert cost.name == fees.name
    assert set(cost.terms) ^ set(fees.terms) == {"tax", "tariff"}
    assert extended.load_labelled_examples() == built_in.load_labelled_examples()
    assert extended.load_user_examples() == []
    assert extended.compute_fingerprint() != built_in.compute_fingerprint()


def test_taxonomy_problems_follow_renamed_and_removed_aspects(tmp_path):
    expected = {
        problem.id: problem.aspect_id.replace("fees", "cost")
        for problem in Taxonomy.load().problems
        if problem.aspect_id != "rewards"
    }
    extended = load_taxonomy(tmp_path, EXTENSION_TOML)
    assert {problem.id: problem.aspect_id for problem in extended.problems} == expected | {
        "no-float": "agents"
    }
    without_catalogue = load_taxonomy(tmp_path, "catalogue = false" + EXTENSION_TOML)
    assert [problem.id for problem in without_catalogue.problems] == ["no-float"]
    assert len(extended.model_dump_json()) < 20_000  # the catalogue is not serialised


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"rewards"', '"reward"', "`remove` names 'reward'"),
        ('name = "Agents"', "", "'agents' is not a built-in aspect, so it needs a `name`"),
        ('"tax"', '"toll"', "no term 'toll'"),
        ('"cost"', '"agents"', "'agents' is used twice"),
        ("remove_terms", "drop_terms", "unknown key `aspects.2.drop_terms`"),
        ('"built-in"', '"fintech"', "`extends`: Input should be 'built-in'"),
    ],
)
def test_taxonomy_load_reports_invalid_extension(tmp_path, old, new, message):
    with pytest.raises(SoftabsaError, match=message):
        load_taxonomy(tmp_path, EXTENSION_TOML.replace(old, new))
