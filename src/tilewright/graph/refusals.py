"""Gathers every operator of a model that cannot be compiled, so that one diagnostic can list them all."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilewright.diagnostics import Location, UnsupportedError


@dataclass
class Refusals:
    places: dict[str, list[str]] = field(default_factory=dict)
    """For each thing that is missing, the layers that need it."""
    location: Location | None = None

    def add(self, what: str, layer: str, location: Location | None) -> None:
        self.places.setdefault(what, []).append(layer)
        self.location = self.location or location

    def check(self, hint: str) -> None:
        notes = [
            f"{what}, in `{first}`" + f" and {len(more)} more" * bool(more)
            for what, (first, *more) in self.places.items()
        ]
        if notes:
            count = "an operator that is" if len(notes) == 1 else f"{len(notes)} operators that are"
            raise UnsupportedError(f"the model uses {count} not supported", self.location, notes=notes, hint=hint)
