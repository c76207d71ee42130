"""The cache on disk, which any number of processes may share. It is only ever a shortcut: losing it loses nothing."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from tilewright.diagnostics import InputError
from tilewright.files import write_file


def recall(key: str) -> str | None:
    """None if the entry is missing, damaged, or from another version."""
    content = read_entry(_path(key), key)
    return None if content is None else content.decode()


def remember(key: str, text: str) -> None:
    write_entry(_path(key), key, text.encode())


def read_entry(path: Path, key: str) -> bytes | None:
    """What was written there under the same key, if every byte is as it was."""
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(key, content):
            return content
    return None


def write_entry(path: Path, key: str, content: bytes) -> None:
    with suppress(InputError):
        write_file(path, _checksum(key, content) + b"\n" + content)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(_hash(key).encode() + content).hexdigest().encode()


def _path(key: str) -> Path:
    return Path(os.environ.get("TILEWRIGHT_CACHE") or user_cache_path("tilewright"), _version(), _hash(key))


@cache
def _version() -> str:
    """Changes with any of our source files, released or not."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
