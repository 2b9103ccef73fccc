"""Prints the speed tables of docs/benchmarks.md."""

from benchmarks.parts import build_command
from benchmarks.speed.audit import measure_audit
from benchmarks.speed.encoding import measure_encoding
from benchmarks.speed.importing import measure_importing
from benchmarks.speed.runs import (
    measure_africa,
    measure_apps,
    measure_repeats,
    measure_scale,
    measure_world,
)

# A subprocess inherits its parent's peak memory, so the parts that use much memory run last.
# Each key selects one benchmark on the command line.
PARTS = {
    "importing": measure_importing,
    "africa": measure_africa,
    "world": measure_world,
    "apps": measure_apps,
    "repeats": measure_repeats,
    "scale": measure_scale,
    "encoding": measure_encoding,
    "audit": measure_audit,
}

build_command(PARTS)()
