import numpy as np
import pandas as pd
import pytest

from softabsa.app.modelling.promotion import run_promotion_check
from softabsa.app.storage.warehouse import append_rows
from softabsa.model.fitted import POOLED_ASPECT_ID


def make_predictions(n_rows, n_errors):
    """Return alternating labels, and predictions of which the first `n_errors` are wrong."""
    is_positive = np.arange(n_rows) % 2 == 0
    return is_positive, is_positive ^ (np.arange(n_rows) < n_errors)


def try_promotion(
    warehouse, n_production_errors, n_retrained_errors, n_rows=2000, aspect_id=POOLED_ASPECT_ID
):
    """Run the promotion check and the detectors, and return whether the model was promoted."""
    is_positive, production_predictions = make_predictions(n_rows, n_production_errors)
    rows = {
        "label_source": "stars",
        "skill": "polarity",
        "aspect_id": aspect_id,
        "text": np.arange(n_rows),
        "is_true": is_positive,
        "is_production_true": production_predictions,
        "is_retrained_true": make_predictions(n_rows, n_retrained_errors)[1],
    }
    run = warehouse.start_run()
    is_promoted = run_promotion_check(run, pd.DataFrame(rows))
    if not is_promoted:
        # `start_run` sets `model_id` to the run's own id, which records a promotion.
        warehouse.db.execute(
            "update runs set model_id = 'production' where run_id = ?", [run.run_id]
        )
    warehouse.run_detectors(run)
    return is_promoted


@pytest.mark.parametrize(
    ("n_rows", "n_production_errors", "n_retrained_errors", "is_promoted"),
    [(2000, 100, 60, True), (2000, 100, 120, True), (40, 2, 5, True), (2000, 100, 160, False)],
)
def test_promotion_check_rejects_only_significantly_worse_model(
    warehouse, n_rows, n_production_errors, n_retrained_errors, is_promoted
):
    assert try_promotion(warehouse, n_production_errors, n_retrained_errors, n_rows) == is_promoted
    assert len(warehouse.read_alerts()) == (not is_promoted)


def test_promotion_check_rejects_model_until_broken_head_is_fixed(warehouse):
    assert not try_promotion(warehouse, 10, 90, n_rows=200, aspect_id="fees")
    assert not try_promotion(warehouse, 10, 80, n_rows=200, aspect_id="fees")
    (alert,) = warehouse.read_alerts()
    assert "(Fees). On the same 200 test reviews" in alert.message
    assert "its MCC is 0.20, against 0.90 for the production model" in alert.message
    assert try_promotion(warehouse, 10, 10, n_rows=200, aspect_id="fees")
    assert [alert.is_over for alert in warehouse.read_alerts()] == [True]


def test_promotion_check_accumulates_small_decreases_until_tolerance_changes(warehouse):
    promotions = [try_promotion(warehouse, n_errors, n_errors + 16) for n_errors in (100, 116, 132)]
    assert promotions == [True, True, False]
    assert "0.90 for the best earlier model" in warehouse.read_alerts()[0].message
    warehouse.workspace.settings_file.write_text("[alerts]\nmax_mcc_fall = 0.5")
    assert try_promotion(warehouse, 132, 148)
    warehouse.workspace.settings_file.unlink()
    assert try_promotion(warehouse, 148, 150)


def store_new_review_predictions(warehouse, n_errors, aspect_ids=(POOLED_ASPECT_ID,)):
    """Start a run, and store 200 predictions per aspect, of which `n_errors` are wrong."""
    run = warehouse.start_run()
    is_positive, predicted = make_predictions(200, n_errors)
    rows = pd.DataFrame({"is_positive": is_positive, "is_predicted_positive": predicted}).assign(
        run_id=run.run_id, review_id="", app_id="bank", reviewed_at=run.started_at
    )
    for aspect_id in aspect_ids:
        append_rows(warehouse.db, "history.first_predictions", rows.assign(aspect_id=aspect_id))
    return run


@pytest.mark.parametrize(
    ("head_ids", "aspect_id"), [([POOLED_ASPECT_ID, "fees"], None), (["fees"], "fees")]
)
def test_new_review_mcc_decrease_raises_one_alert(warehouse, head_ids, aspect_id):
    for _ in range(10):
        store_new_review_predictions(warehouse, 10, head_ids)
    for _ in range(3):
        warehouse.run_detectors(store_new_review_predictions(warehouse, 40, head_ids))
    (alert,) = warehouse.read_alerts()
    assert (alert.kind, alert.aspect_id) == ("mcc", aspect_id)
    assert (alert.observed, alert.expected) == pytest.approx((0.6, 0.9))  # MCC values


def test_test_set_mcc_below_floor_raises_alert(warehouse):
    run = warehouse.start_run()
    warehouse.add_head_metrics(run, n_errors=80)
    (alert,) = warehouse.run_detectors(run).raised_alerts
    assert "is 0.20 ± 0.14, under the floor" in alert.message


def test_stability_decrease_raises_and_resolves_alert(warehouse):
    for i_stab in [0.8, 0.78, 0.82, 0.8, 0.79, 0.81]:
        warehouse.add_stability_audit(warehouse.start_run(), i_stab)
    is_resolved_by_run = []
    for i_stab in [0.8, 0.5, 0.52, 0.8, 0.8, 0.8]:
        warehouse.add_stability_audit(run := warehouse.start_run(), i_stab)
        warehouse.run_detectors(run)
        is_resolved_by_run.append([alert.is_over for alert in warehouse.read_alerts()])
    assert is_resolved_by_run[:3] == [[], [False], [False]]
    assert is_resolved_by_run[-1] == [True]


def test_stability_check_resets_reference_when_settings_change(warehouse):
    for _ in range(6):
        warehouse.add_stability_audit(warehouse.start_run(), 0.9)
    warehouse.db.execute("update runs set settings_fingerprint = 'older'")
    warehouse.add_stability_audit(run := warehouse.start_run(), 0.5)
    assert warehouse.run_detectors(run).raised_alerts == []


def test_floor_checks_use_production_model_not_rejected_model(warehouse):
    for n_errors, i_stab in [(10, 0.8), (80, 0.05)]:
        warehouse.add_head_metrics(run := warehouse.start_run(), n_errors)
        warehouse.add_stability_audit(run, i_stab)
    [(good_model_id,), (poor_model_id,)] = warehouse.db.execute(
        "select run_id from runs order by position"
    ).fetchall()
    assert warehouse.run_detectors(model_id=good_model_id).raised_alerts == []
    assert {
        alert.kind for alert in warehouse.run_detectors(model_id=poor_model_id).raised_alerts
    } == {
        "mcc",
        "stability",
    }
