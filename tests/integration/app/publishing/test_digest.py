from datetime import UTC, datetime, timedelta

import pytest

from softabsa.app.alerting.digest import build_digest
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError

# Each group: review count, app id, day, stars, app version, hours to reply, polarity by aspect.
# The digest's week is 2025-06-14 to 2025-06-20. A review's id is GROUP_INDEX-INDEX_IN_GROUP.
REVIEW_GROUPS = [
    (100, "alpha", "2025-05-10", 5, "4.9", None, {}),
    (60, "alpha", "2025-05-10", 1, "4.9", None, {"fees": "negative"}),
    (40, "alpha", "2025-06-17", 5, "5.0", None, {}),
    (30, "alpha", "2025-06-17", 1, "5.0", None, {"login": "negative"}),
    (90, "beta", "2025-06-20", 5, None, None, {}),
    (3, "gamma", "2025-05-10", 5, None, None, {}),
    (1, "alpha", "2025-06-18", 1, None, None, {"unauthorised_debits": "negative"}),
    (3, "tiny", "2025-05-10", 5, None, None, {}),
    (3, "multi", "2025-06-14", 5, None, None, {}),
]

# Ends the coverage of tiny before the week and of multi within it, and adds an ongoing incident and
# three critical complaints.
EXTRA_SQL = """
update coverage set last_day = '2025-05-31' where app_id = 'tiny';
update coverage set last_day = '2025-06-15' where app_id = 'multi';
insert into staging.incidents values (
    'i', 'alpha', 'complaint_spike', 'The code never arrives', 'login', 'no-code', '2025-06-17',
    '2025-06-17', true, 30, 0.2, 70, '5.0 <b>', [], ''
);
insert into history.critical_changes (
    run_id, position, review_id, app_id, aspect_id, changed_on, status, reason
) select '', 1, id, 'alpha', 'unauthorised_debits', today(), status, '' from (
    values ('6-0', 'flagged'), ('3-0', 'rejected'), ('1-0', 'flagged') -- 1-0 predates the week
) as complaints (id, status);
"""


@pytest.fixture(scope="module")
def digest_workspace(publish, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("week"))
    publish(workspace, REVIEW_GROUPS, extra_sql=EXTRA_SQL)
    return workspace


@pytest.fixture(scope="module")
def paragraphs(digest_workspace):
    return build_digest(digest_workspace, "alpha", get_utc_now()).paragraphs


def get_app_paragraphs(paragraphs, app_name):
    return "\n".join(paragraph for paragraph in paragraphs if paragraph.startswith(app_name))


def test_digest_starts_with_trust_then_my_app(paragraphs):
    assert paragraphs[0].startswith("Trust: ")
    assert paragraphs[1].splitlines() == [
        "Alpha: 71 reviews, 3.3 stars on average.",
        "Top problems: “The code never arrives” (30).",
        "Increased: “The code never arrives” (42.3% of reviews, against 0.0% in the twelve weeks"
        " before).",
        "Decreased: “Transfers cost too much” (0.0% of reviews, against 37.5% in the twelve weeks"
        " before).",
        "Incident since 2025-06-17: “The code never arrives”, 30 reviews against 0.2 expected,"
        " most on version 5.0 ‹b›.",
    ]


def test_digest_escapes_malicious_critical_complaint(paragraphs):
    assert paragraphs[2].startswith("Alpha: 1 new critical complaint.\n2025-06-18, Debits: “=cmd()")
    assert not set("<>[]\x1b\x9b\u202e") & set("".join(paragraphs))
    assert "http://" not in paragraphs[2]


def test_digest_distinguishes_not_covered_from_zero(paragraphs):
    assert get_app_paragraphs(paragraphs, "Gamma") == "Gamma: 0 reviews."
    assert "none reported" in get_app_paragraphs(paragraphs, "Beta")
    assert "Not covered: 5 of the 7 days." in get_app_paragraphs(paragraphs, "Multi")
    assert get_app_paragraphs(paragraphs, "Tiny").startswith("Tiny: not covered.")
    assert "not covered" in get_app_paragraphs(paragraphs, "Silent")


def test_digest_starts_with_warning_for_stale_release(digest_workspace):
    digest = build_digest(digest_workspace, my_app=None, now=get_utc_now() + timedelta(days=7))
    assert digest.subject == "softabsa: the week from 2025-06-14 to 2025-06-20"
    assert "out of date" in digest.paragraphs[0]


def test_digest_command_prints_and_flow_sends_once(
    digest_workspace, webhook_server, softabsa, prefect_server, monkeypatch
):
    from prefect import get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Scheduled

    from flows.digest import digest

    monkeypatch.setenv(WORKSPACE_VARIABLE, str(digest_workspace.root))
    digest_workspace.settings_file.write_text(f'[alerts]\nwebhook = "{webhook_server.url}/hook"')
    output = softabsa("digest")
    assert webhook_server.posts == []
    digest()
    ((_, post),) = webhook_server.posts
    assert output == f"{post['subject']}\n\n{post['text']}\n"

    # Two more runs that were due before that digest was sent, as after three weeks off.
    with get_client(sync_client=True) as client:
        for n_weeks in 2, 1:
            state = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(weeks=n_weeks))
            flow_run = client.create_flow_run(digest, state=state)
            assert run_flow(digest, flow_run, return_type="state").name == "Skipped"
    assert len(webhook_server.posts) == 1

    webhook_server.broken_paths.add("/hook")
    with pytest.raises(SoftabsaError, match=r"delivery failed for webhook \(it returned HTTP 404"):
        digest()
    assert "The last digest, within the hour, failed" in softabsa("status")
    webhook_server.broken_paths.clear()
    assert "was sent to webhook" in softabsa("digest", "--send")
    assert "The last digest" not in softabsa("status") + webhook_server.posts[-1][1]["text"]
