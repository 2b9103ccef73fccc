from softabsa.app.alerting.drift import render_evidently_report
from softabsa.app.storage.alerts import Alert, MetricCheck
from softabsa.stats.changes import MetricChange


def test_evidently_report_shows_precomputed_metrics_and_skips_negative_limits():
    alert = Alert("stability", "")
    checks = [
        MetricCheck("MCC against stars", MetricChange(0.3, 0.4, 0.05, 0.02), alert),
        MetricCheck("I_stab against earlier runs", MetricChange(0.1, 0.12, 0.15, 0.04), alert),
    ]
    page = render_evidently_report(None, checks)
    assert "MCC against stars: Greater or Equal 0.350" in page
    assert "I_stab against earlier runs (too uncertain to test)" in page
    # -0.03 is the limit of the I_stab check: reference 0.12 minus tolerance 0.15.
    assert "-0.03" not in page.partition("var ")[2].partition("</script>")[0]
    assert "Mean value of" not in page
