"""The `demo` command."""

import click

from flows.cli.run import run_and_print_summary
from softabsa.app.demo import open_demo_workspace, print_demo_results
from softabsa.app.workspace import Workspace


@click.command()
def demo() -> None:
    """Run the nightly flow on fictional apps and model-written reviews."""
    click.echo("The apps are fictional and the reviews are model-written. Play is not used.")
    with open_demo_workspace(Workspace.from_environment()) as workspace:
        run_and_print_summary(workspace, scrape=True, as_of=None)
    print_demo_results(workspace)
