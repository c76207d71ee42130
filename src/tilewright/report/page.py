"""One self-contained HTML page. Its data travel packed, and its own script draws them with BokehJS."""

from __future__ import annotations

import base64
import gzip
import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilewright.documents import FORMAT
from tilewright.files import write_file
from tilewright.report.profiler import Profiler, pack
from tilewright.report.table import bottleneck_totals, kernel_totals, launch_rows
from tilewright.report.timeline import State
from tilewright.report.trace import format_trace
from tilewright.target import Result

_ASSETS = resources.files(__package__) / "assets"
_SCRIPTS = ("parts.js", "overview.js", "timeline.js", "chip.js", "fabric.js", "code.js", "main.js")


@dataclass(frozen=True, repr=False)
class Report:
    """Why a run took the time that it did. In a notebook it shows as its page."""

    name: str
    machine: object
    results: Sequence[Result]
    profiler: Profiler

    def save(self, path: str | Path) -> None:
        """Write the page, or if the name ends in `.json`, all that the page shows."""
        write_file(path, json.dumps(self.to_json()) + "\n" if Path(path).suffix.lower() == ".json" else self.to_html())

    def save_trace(self, path: str | Path) -> None:
        """Write a timeline that Perfetto reads."""
        write_file(path, format_trace(self.name, self.results, self.profiler.tracks))

    def to_json(self) -> dict[str, Any]:
        profiles = {str(number): json.loads(gzip.decompress(data)) for number, data in self.profiler.packed.items()}
        return self._overview() | {"profiles": profiles}

    def to_html(self) -> str:
        overview = self._overview()
        kernel = f"{overview['kernels'][0]['kernel']} on " if self.results else ""
        packed = {f"profile-{number}": data for number, data in self.profiler.packed.items()}
        return render(kernel + self.name, {"run": pack(overview), **packed}, _SCRIPTS)

    def _repr_html_(self) -> str:
        page, style = html.escape(self.to_html()), "width:100%;height:900px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def _overview(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "machine": self.name,
            "states": list(State),
            "kernels": kernel_totals(self.results),
            "bottlenecks": bottleneck_totals(self.results),
            "launches": launch_rows(self.results, self.machine, self.profiler.profile_of),
        }


def front_page(name: str, axes: Mapping[str, str], designs: Sequence[Mapping[str, Any]]) -> str:
    """A study's page. `axes` has the title of each figure, objectives first.

    A design has a `label`, its `figures` if it mapped, its `changes` from the base machine in words, and a `standing`:
    `front`, `base`, `dominated` or `infeasible`.
    """
    study = {"format": FORMAT, "name": name, "axes": list(axes.items()), "designs": designs}
    return render(name, {"study": pack(study)}, ("parts.js", "front.js"))


def render(title: str, packed: Mapping[str, bytes], scripts: Sequence[str]) -> str:
    """Only the title holds users' text as markup, escaped. The scripts put all the rest into text nodes."""
    import jinja2

    bokeh = find_spec("bokeh")  # Importing it takes a second, and only its JavaScript is needed.
    assert bokeh and bokeh.origin
    library = Path(bokeh.origin).parent / "server" / "static" / "js"
    code = [(library / name).read_text("utf-8") for name in ("bokeh.min.js", "bokeh-api.min.js")]
    code.append("\n".join((_ASSETS / name).read_text("utf-8") for name in scripts))
    return (
        jinja2.Environment(autoescape=True)
        .from_string((_ASSETS / "page.html").read_text("utf-8"))
        .render(
            title=title,
            style=(_ASSETS / "page.css").read_text("utf-8"),
            data={name: base64.b64encode(data).decode() for name, data in packed.items()},
            scripts=code,
        )
    )
