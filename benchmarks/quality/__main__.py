"""Prints the quality tables of docs/model.md."""

import click

from benchmarks.parts import build_command
from benchmarks.quality.fabsa import measure_fabsa
from benchmarks.quality.fintech import measure_fintech
from benchmarks.quality.ghana import measure_ghana, measure_punctuation
from benchmarks.quality.implicit import measure_implicit
from benchmarks.quality.other_apps import (
    measure_critical,
    measure_mobile_money,
    measure_regression_set,
)
from benchmarks.quality.semeval import measure_semeval

PARTS = {
    "ghana": measure_ghana,
    "punctuation": measure_punctuation,
    "mobile-money": measure_mobile_money,
    "fintech": measure_fintech,
    "critical": measure_critical,
    "exam": measure_regression_set,
    "implicit": measure_implicit,
    "semeval": measure_semeval,
    "fabsa": measure_fabsa,
}

add_tuning_option = click.option(
    "--tuning", "use_tuning_split", is_flag=True, help="Evaluate on the tuning split."
)
add_tuning_option(build_command(PARTS))()
