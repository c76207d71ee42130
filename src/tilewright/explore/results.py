"""What a study leaves: a table, CSV files, a plot, and a machine file for each design on the front."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from tilewright.explore.records import Design, Records
from tilewright.explore.space import Space, spell
from tilewright.files import write_file, write_folder
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import format_machine
from tilewright.report.page import front_page

_TITLES = {
    "area_mm2": "area, mm² (estimated)",
    "seconds": "time, s (simulated)",
    "energy_joules": "energy, J (estimated)",
    "watts": "power, W (estimated)",
    "cycles": "cycles (simulated)",
    "dram_bytes": "DRAM bytes (simulated)",
    "clock_ghz": "clock, GHz (estimated)",
}


def front_table(records: Records) -> Table:
    """The front and the base machine. Each design lists only the fields in which it differs from the base."""
    names, base = _shown_figures(records), records.base
    table = Table("design", *(_TITLES[name] for name in names), "changes from the base", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for design in (*records.front, *([base] if base else [])):
        figures = [f"{design.figures[name]:.4g}" if design.figures else "-" for name in names]
        table.add_row(design.label, *figures, Text(_changes(design, records) or design.outcome.reason))
    return table


def write_results(records: Records, folder: Path) -> None:
    designs, front, space = records.designs, records.front, records.study.space
    write_file(folder / "front.csv", _csv(front, space))
    write_file(folder / "trials.csv", _csv([*filter(None, [records.base]), *designs], space))
    write_file(folder / "front.svg", _plot(records))
    write_file(folder / "front.html", _page(records))
    write_folder(folder / "machines", {f"{design.label}.toml": _machine_file(design, space) for design in front})


def _shown_figures(records: Records) -> list[str]:
    file = records.study.file
    return [*dict.fromkeys([*file.objectives, *file.constraints]), *["clock_ghz"] * _is_cgra(records)]


def _changes(design: Design, records: Records) -> str:
    before = records.study.space.base_settings
    return " ".join(f"{key}={spell(value)}" for key, value in design.settings.items() if value != before[key])


def _page(records: Records) -> str:
    standings = {design.label: "front" for design in records.front} | {"base": "base"}
    designs = [
        {
            "label": design.label,
            "figures": design.figures,
            "changes": "; ".join(filter(None, [_changes(design, records), design.outcome.reason])),
            "standing": standings.get(design.label, "dominated" if design.feasible else "infeasible"),
        }
        for design in (*records.designs, *filter(None, [records.base]))
    ]
    return front_page(records.study.name, {name: _TITLES[name] for name in _shown_figures(records)}, designs)


def _is_cgra(records: Records) -> bool:
    return isinstance(records.study.space.base, Fabric)


def _machine_file(design: Design, space: Space) -> str:
    changes: dict[str, Any] = {
        "name": f"{space.base.name[:48]}-{design.label}",
        "clock_ghz": design.figures["clock_ghz"],
    }
    if not isinstance(space.base, Fabric):
        changes["emitter"] = None  # No card is like it.
    return format_machine(space.machine(design.settings).changed(changes))


def _csv(designs: Sequence[Design], space: Space) -> str:
    names = list(dict.fromkeys(name for design in designs for name in design.figures))
    rows: list[list[Any]] = [["design", "status", "feasible", *names, *(axis.field for axis in space.axes), "reason"]]
    for design in designs:
        figures = [design.figures.get(name, "") for name in names]
        settings = [value if type(value) in (int, float) else spell(value) for value in design.settings.values()]
        rows.append([design.label, design.outcome.status, design.feasible, *figures, *settings, design.outcome.reason])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([map(_inert, row) for row in rows])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would take some text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _plot(records: Records) -> str:
    objectives, base = records.study.file.objectives, records.base
    pairs: list[tuple[str, ...]] = list(combinations(objectives, 2))
    pairs = pairs or [("seconds" if "area_mm2" in objectives else "area_mm2", *objectives)]
    mapped, front = [design for design in records.designs if design.figures], records.front
    groups: list[tuple[str, list[Design], dict[str, Any]]] = [
        ("breaks a constraint", [design for design in mapped if not design.feasible], {"c": "0.7", "marker": "x"}),
        ("dominated", [design for design in mapped if design.feasible], {"c": "0.7"}),
        ("front", front, {"c": "tab:blue"}),
        (records.study.space.base.name, [base] if base and base.figures else [], {"c": "tab:red", "marker": "*"}),
    ]
    columns = min(len(pairs), 3)
    rows = -(-len(pairs) // columns)
    with rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}):
        figure = Figure((6 * columns, 4.5 * rows), layout="constrained")
        figure.suptitle("".join(filter(str.isprintable, records.study.name)))
        for place, (x, y) in enumerate(pairs, 1):
            axes = figure.add_subplot(rows, columns, place, xlabel=_TITLES[x], ylabel=_TITLES[y])
            shown = {
                name: axes.scatter([each.figures[x] for each in group], [each.figures[y] for each in group], **style)
                for name, group, style in groups
                if group
            }
            for design in front:
                point = design.figures[x], design.figures[y]
                axes.annotate(str(design.number), point, (4, 4), textcoords="offset points", fontsize=8)
            axes.legend(shown.values(), shown.keys())
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()
