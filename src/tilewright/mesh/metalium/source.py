"""C++ text: lines, blocks, comments and names. Whatever a user wrote passes through here, and stays text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from tilewright.diagnostics import Location

_COMMENT_WIDTH = 160


def identifier(name: str, suffix: str, taken: Container[str]) -> str:
    """A name that is not taken. No keyword, vendor macro or name of ours is in lower case and ends like it."""
    stem = "_".join(re.findall("[a-z0-9]+", name.lower()))[:48]
    stem = stem if stem[:1].isalpha() else f"v{stem}"
    candidates = (f"{stem}{f'_{count}' if count > 1 else ''}_{suffix}" for count in itertools.count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def _inert(text: str) -> str:
    """The text as one line of ASCII that cannot carry a `//` comment on to the next."""
    plain = "".join(character if " " <= character <= "~" else ascii(character)[1:-1] for character in text)
    # The vendor's build finds a kernel's entry point by searching its text, comments included.
    return plain.replace("??/", "? ?/").replace("kernel_main", "kernel main")[:_COMMENT_WIDTH].rstrip("\\ ")


class Source:
    """A file being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._cited: tuple[str, int] | None = None

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text if text else "")

    def comment(self, text: str) -> None:
        self.line(f"// {_inert(text)}")

    def cite(self, location: Location | None) -> None:
        """Quote the kernel's line, unless it is the one last quoted."""
        if location and (location.file, location.line) != self._cited:
            self._cited = location.file, location.line
            self.comment(f"{PurePath(location.file).name}:{location.line}: {location.source}")

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
