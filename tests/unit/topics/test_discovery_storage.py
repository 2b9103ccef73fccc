import pytest

from softabsa.app.config import load_settings
from softabsa.app.modelling.training import discover_topics
from softabsa.app.storage.runs import start_run
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError


def test_discover_topics_stores_audit_and_topic_events(workspace, clauses, encode_texts):
    workspace.settings_file.write_text("[topics]\nreplicates = 20\nk_range = [3, 8]")
    frame = clauses.assign(quote=clauses["text"].str.upper(), stars=1)
    with start_run(workspace) as run:
        model = discover_topics(run, frame, encode_texts(frame["text"]), previous_topics=None)
    with connect_warehouse(workspace) as db:
        audit = db.sql("from history.stability_audits").df().iloc[0]
        distribution = dict(db.sql("select k, n_replicates from history.k_distribution").fetchall())
        births = db.sql("select aspect_id from history.topic_events where event = 'birth'").df()
    assert (audit.k, audit.k_min, audit.k_max, audit.coverage) == (5, 3, 8, 1)
    assert audit.i_stab_low < audit.i_stab == distribution[5] / 20 <= audit.i_stab_high
    assert (sorted(distribution), sum(distribution.values())) == (list(range(3, 9)), 20)
    assert set(births["aspect_id"]) == {topic.id for topic in model.topics_}
    assert model.topics_[0].examples[0].isupper()


@pytest.mark.parametrize("line", ["k_range = [9, 4]", "replicates = 0", 'substrate = "x"'])
def test_load_settings_names_invalid_topics_setting(workspace, line):
    workspace.settings_file.write_text(f"[topics]\n{line}")
    with pytest.raises(SoftabsaError, match=f"topics.{line.split()[0]}"):
        load_settings(workspace)
