from softabsa.app.modelling import fine_tuning_status
from softabsa.app.modelling.fine_tuning_status import (
    read_fine_tuning_notice,
    report_fine_tuning_progress,
)


def test_fine_tuning_notice_states_reason_and_remaining_time(workspace, capsys, monkeypatch):
    monkeypatch.setattr(fine_tuning_status, "FINE_TUNING_NOTICE_INTERVAL_SECONDS", 0)
    with report_fine_tuning_progress(
        workspace, "it is a café", 600, lambda fraction: None
    ) as report_progress:
        first_notice = read_fine_tuning_notice(workspace)
        report_progress(0.5)
        assert "50% was done" in read_fine_tuning_notice(workspace)
    assert "because it is a café" in first_notice
    assert "about 10 minutes remained" in first_notice
    assert capsys.readouterr().err.startswith(first_notice)
    assert read_fine_tuning_notice(workspace) is None


def test_fine_tuning_notice_of_killed_run_is_ignored(workspace):
    (workspace.root / "adaptation.txt").write_text("The encoder is being fine-tuned.")
    assert read_fine_tuning_notice(workspace) is None
