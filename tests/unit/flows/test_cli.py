import subprocess
import sys

import pytest

from flows.cli import COMMANDS, cli


def run_python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_cli_lists_each_command_with_its_name_and_summary(name):
    command, placeholder = cli.get_command(None, name), cli.commands[name]
    assert (command.name, command.help.splitlines()[0]) == (name, placeholder.help)


def test_cli_help_imports_no_command():
    run_python(
        "import sys; from flows.cli import cli; cli(['--help'], standalone_mode=False)\n"
        "assert not [name for name in sys.modules if name.startswith('flows.cli.')]"
    )


def test_cli_modules_import_neither_prefect_nor_torch():
    run_python(
        "import sys; from flows.cli import cli\n"
        "for name in cli.commands: cli.get_command(None, name)\n"
        "assert not {'prefect', 'torch'} & set(sys.modules)"
    )


@pytest.mark.parametrize(
    ("name", "slow_modules"),
    [
        ("status", {"numpy", "pydantic"}),
        ("sql", {"numpy", "pydantic"}),
        ("search", {"great_expectations", "scipy"}),
        ("predict", {"great_expectations", "rich", "scipy.cluster", "sklearn"}),
    ],
)
def test_cli_interactive_command_avoids_slow_imports(name, slow_modules):
    script = f"import sys, flows.cli as m; m.cli.get_command(None, {name!r}); print(*sys.modules)"
    assert not slow_modules & set(run_python(script).stdout.split())


def test_main_prints_no_leak_report_after_torch_was_used():
    result = run_python(
        "import sys, torch; from flows.cli import main\n"
        "torch.optim.Adam(torch.nn.Linear(2, 2).parameters())\n"
        "sys.argv[1:] = ['--help']; main()"
    )
    assert "nanobind" not in result.stderr
