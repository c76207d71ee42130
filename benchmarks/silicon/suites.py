"""The kinds of measurement file, and the fields of a machine that each can tell."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.silicon import elementwise, latencies, matmuls, models, network
from benchmarks.silicon.cases import Case, read_rows
from tilewright.diagnostics import InputError, Location


class Suite(NamedTuple):
    column: str
    """One that only this kind of file has."""
    cases: Callable[[Path], Iterator[Case]]
    fields: tuple[str, ...] = ()


UNFITTED = {
    "sustained_clock": 1.0,
    "launch_cycles": 1500.0,
    "scalar.page_cycles": 20.0,
    "matrix.product_cycles": 1.0,
    "matrix.section_cycles": 40.0,
    "unpack.bytes_per_cycle": 64.0,
    "dram.queue_bytes": 4096.0,
}
"""The fields that GEMMs tell, with the peak rates and round guesses from which cross-validation starts."""

# In the order of fitting: a later kind depends on the fields of the earlier ones.
SUITES = (
    Suite(
        "cycles_64B",
        latencies.latencies,
        ("noc.read_cycles", "noc.write_cycles", "noc.issue_cycles", "dram.latency_cycles", "dram.write_latency_cycles"),
    ),
    Suite("tensix_tiles", network.wormhole_dram_rates, ("dram.sustained_gb_per_s",)),
    Suite("agg_bytes_per_cycle", network.blackhole_dram_rates),
    Suite("span_cycles", network.traces),
    Suite("time_ns", matmuls.gemms, tuple(UNFITTED)),
    Suite("shape", elementwise.exponentials, ("vector.float_cycles.exp", "dram.turnaround_share", "dram.queue_bytes")),
    Suite("program_config", models.operations),
)


def read_measurements(paths: Iterable[Path]) -> Sequence[tuple[Suite, list[Case]]]:
    """A folder stands for those of its CSV files that are of a known kind."""
    found = []
    for path in paths:
        files = sorted(path.glob("*.csv")) if path.is_dir() else [path]
        known = [
            (suite, file) for file in files for row in read_rows(file)[:1] for suite in SUITES if suite.column in row
        ]
        if not known:
            hint = "docs/calibration.md lists the kinds of file"
            raise InputError("there are no measurements here", Location(str(path)), hint=hint)
        found += known
    merged = (
        (suite, [case for own, file in found if own is suite for case in _cases(suite, file)]) for suite in SUITES
    )
    return [(suite, cases) for suite, cases in merged if cases]


def _cases(suite: Suite, file: Path) -> list[Case]:
    try:
        return list(suite.cases(file))
    except (KeyError, ValueError) as error:
        hint = "give it the columns and values of the vendor's file of this kind"
        raise InputError(f"a row has a missing or unknown entry: {error}", Location(str(file)), hint=hint) from None
