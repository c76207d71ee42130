"""The plot of predicted against measured times."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.silicon.cases import Case

_BAND = 0.12


def plot(results: Mapping[str, tuple[Sequence[Case], np.ndarray]], path: Path) -> None:
    """Given, by chip, cases in nanoseconds and their errors."""
    figure = Figure((9, 4), layout="constrained")
    times, errors = figure.subplots(1, 2, sharex=True)
    for (chip, (cases, logs)), marker in zip(results.items(), "o^", strict=False):
        measured = np.array([case.measured for case in cases]) / 1000
        times.scatter(measured, measured * np.exp(logs), 14, marker=marker, alpha=0.7, label=chip)
        errors.scatter(measured, np.expm1(logs), 14, marker=marker, alpha=0.7)
    times.set(xscale="log", yscale="log", xlabel="measured (µs)", ylabel="predicted (µs)")
    times.axline((10, 10), (100, 100), color="grey", linewidth=0.6, zorder=0)
    times.legend(frameon=False)
    errors.axhspan(-_BAND, _BAND, color="0.93", zorder=0)
    errors.axhline(0, color="grey", linewidth=0.6, zorder=0)
    errors.set(xlabel="measured (µs)", ylabel=f"error (shaded: within {_BAND:.0%})", ylim=(-0.25, 0.25))
    errors.yaxis.set_major_formatter(PercentFormatter(1, 0))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "accuracy"}):
        figure.savefig(path, metadata={"Date": None})
