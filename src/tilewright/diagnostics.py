"""Errors that a user can mend, each with the place it came from. Our own mistakes are assertions instead."""

from __future__ import annotations

import difflib
import linecache
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

_FRAMES = 8000


@dataclass(frozen=True, slots=True)
class Location:
    """A place in a user's file. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def source(self) -> str:
        """The text of the line, or nothing if the file cannot be read."""
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.line).strip()


class TilewrightError(Exception):
    """A diagnostic: where, what was needed against what exists, and what to try."""

    def __init__(
        self, message: str, location: Location | None = None, *, notes: Sequence[str] = (), hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.location, self.notes, self.hint = message, location, tuple(notes), hint

    def __str__(self) -> str:
        lines = [f"{self.location}: error: {self.message}" if self.location else f"error: {self.message}"]
        if self.location and (source := self.location.source):
            lines.append(f"    {source[:200]}")
        lines += [f"note: {note}" for note in self.notes]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class InputError(TilewrightError):
    """A file, option or argument is malformed."""


class KernelError(TilewrightError):
    """The kernel is wrong on any machine: it does not compile, say, or stores outside a tensor."""


class UnsupportedError(TilewrightError):
    """The kernel is legal, but uses something that the target cannot run."""


class PlanError(TilewrightError):
    """No plan fits the machine, or a pinned plan does not fit the kernel."""


class CheckError(TilewrightError):
    """The checker rejected a lowered program."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to a misspelt word, or all the choices if none is near."""
    choices = list(choices)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(unicodedata.normalize("NFKC", word).casefold(), folded, n=1)
    return f"did you mean `{folded[nearest[0]]}`?" if nearest else f"choose from {', '.join(choices)}"


def require(module: str, extra: str) -> Any:
    """Import a module that comes with one of our extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        hint = f"install it with `pip install 'tilewright[{extra}]'`"
        raise InputError(f"this needs `{error.name}`", hint=hint) from None


@contextmanager
def room_to_recurse(message: str, location: Location | None, hint: str) -> Iterator[None]:
    """For passes that recurse as deep as a kernel goes. A kernel that is still too deep is refused with `message`."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, _FRAMES))
    try:
        yield
    except RecursionError:
        raise UnsupportedError(message, location, hint=hint) from None
    finally:
        sys.setrecursionlimit(usual)
