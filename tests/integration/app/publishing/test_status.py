import pytest

from softabsa.app.publishing.status import describe_model, describe_reviews
from softabsa.app.storage.releases import open_release
from softabsa.app.storage.runs import start_run
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from tests.support.publishing import publish_test_release

# Six earlier runs, n1 to n6. The model that n6 trained (MCC 0.1) was not promoted, so n6 kept n5's.
EARLIER_RUNS_SQL = """
update runs set position = 7;
insert into runs by name select 'n' || n as run_id, n as position, 'n' || least(n, 5) as model_id,
    true as is_released, now() as started_at, current_date as as_of, 'completed' as status,
    '' as settings, '' as settings_fingerprint from range(1, 7) as earlier_runs (n);
insert into history.head_metrics by name select run_id, '(pooled)' as aspect_id, 1200 as n_test,
    unnest(['stars', 'weak']) as label_source, if(position = 6, 0.1, 0.8 + position / 100) as mcc,
    0 as true_positives, 0 as false_positives, 0 as false_negatives, 0 as true_negatives from runs;
insert into history.stability_audits by name select run_id, 0.61 as i_stab, 0.5 as i_stab_low,
    0.7 as i_stab_high, 0.8 as aspect_stability, '' as substrate, 1 as n_clauses, 1 as k,
    19 as k_mode, 100 as n_replicates, 6 as k_min, 20 as k_max, false as is_mode_at_edge,
    0.1 as k_support, 0.9 as coverage from runs where position = 7;
"""


@pytest.fixture(scope="module")
def seven_run_workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("status"))
    publish_test_release(workspace, extra_sql=EARLIER_RUNS_SQL)
    return workspace


def test_describe_model_compares_with_earlier_production_models(seven_run_workspace):
    with open_release(seven_run_workspace.published_directory) as db:
        polarity_line, stability_line = describe_model(db)
        assert describe_reviews(db) == "374 written reviews, the newest from 20 June 2025."
    assert "the reviews' stars" in polarity_line
    assert "MCC 0.87 (previous run 0.85; usually 0.82 to 0.85)" in polarity_line
    assert "agree on 19 clusters, which is I_stab 0.61 (no earlier run" in stability_line
    assert stability_line.endswith("Clusters published: 1.")


def test_status_reports_error_of_failed_first_run(workspace, softabsa):
    with pytest.raises(SoftabsaError), start_run(workspace):
        raise SoftabsaError("Every app failed.")
    with pytest.raises(SoftabsaError, match=r"Nothing is published yet.*Every app failed"):
        softabsa("status")
