"""What a translation rule raises, since it does not know its source line."""

from __future__ import annotations

from tilewright.diagnostics import Location, UnsupportedError


class Refusal(Exception):
    """A construct with no counterpart in kernel IR. The translator adds the line."""

    def __init__(self, construct: str, hint: str) -> None:
        super().__init__(construct)
        self.construct, self.hint = construct, hint

    def at(self, location: Location | None) -> UnsupportedError:
        return UnsupportedError(f"{self.construct} is not supported", location, hint=self.hint)
