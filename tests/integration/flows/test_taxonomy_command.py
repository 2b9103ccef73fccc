import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from flows.cli import cli
from softabsa.app.config import load_settings
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import Taxonomy


# The workspace is tmp_path / "home", so "home/mine" is inside it and "my-aspects" is outside.
@pytest.mark.parametrize("arguments", [["my-aspects"], ["start", "home/mine"], ["start"]])
def test_taxonomy_start_creates_file_that_moves_with_workspace(
    workspace, softabsa, tmp_path, monkeypatch, arguments
):
    monkeypatch.chdir(tmp_path)
    instruction, setting = softabsa("taxonomy", *arguments).splitlines()
    workspace.settings_file.write_text(setting)
    with Path(instruction.removeprefix("Edit ").partition(", and put")[0]).open("a") as file:
        file.write('[[aspects]]\nid = "agents"\nname = "Agents"\n')
    with pytest.raises(SoftabsaError, match="exists already"):
        softabsa("taxonomy", *arguments)
    moved_workspace = Workspace(shutil.move(workspace.root, tmp_path / "moved"))
    assert Taxonomy.load(load_settings(moved_workspace).taxonomy).aspect_ids == [
        *Taxonomy.load().aspect_ids,
        "agents",
    ]


@pytest.mark.parametrize("command", ["prevew", "pre-view", "list"])
def test_taxonomy_rejects_unknown_command_and_creates_nothing(
    workspace, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["taxonomy", command])
    assert (result.exit_code, "No such command" in result.output) == (2, True)
    assert list(tmp_path.rglob("*")) == [workspace.root]
