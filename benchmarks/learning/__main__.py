"""Prints the tables of docs/learning.md."""

from benchmarks.learning.corrections import measure_corrections
from benchmarks.learning.languages import measure_languages
from benchmarks.learning.new_aspects import measure_new_aspects
from benchmarks.learning.nightly_run import measure_nightly_run
from benchmarks.parts import build_command

PARTS = {
    "night": measure_nightly_run,
    "corrections": measure_corrections,
    "new-aspects": measure_new_aspects,
    "languages": measure_languages,
}

build_command(PARTS)()
