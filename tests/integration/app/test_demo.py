import shutil

from softabsa.app.demo import build_fake_server_settings
from softabsa.app.workspace import Workspace
from tests.support.workspaces import FAST_SETTINGS_TOML, query_published_tables


def test_demo_resets_and_uses_separate_workspace(
    workspace, first_run_workspace, softabsa, monkeypatch, tmp_path
):
    monkeypatch.setattr(
        "softabsa.app.demo.build_fake_server_settings",
        lambda *arguments: FAST_SETTINGS_TOML + build_fake_server_settings(*arguments),
    )
    demo_workspace = Workspace(workspace.root / "demo")
    # Simulate the files of an earlier demo.
    shutil.copytree(first_run_workspace.root, demo_workspace.root, symlinks=True)
    output = softabsa("demo")
    assert "model-written" in output
    assert "Kente Bank: 267 new" in output
    assert str(demo_workspace.published_directory / "report.html") in output
    assert len(query_published_tables(demo_workspace, "from reviews")) == 902
    assert [path.name for path in workspace.root.iterdir()] == ["demo"]
