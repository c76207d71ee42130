"""The cache on disk, which any number of processes may share. It is only ever a shortcut: losing it loses nothing."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from tilewright.files import replacing


def recall(key: str) -> str | None:
    """None if the entry is missing, damaged, or from another version."""
    with suppress(OSError, ValueError):
        checksum, text = _path(key).read_text(encoding="utf-8").split("\n", 1)
        if checksum == _hash(key + text):
            return text
    return None


def remember(key: str, text: str) -> None:
    with suppress(OSError):
        (path := _path(key)).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(f"{_hash(key + text)}\n{text}", encoding="utf-8")


def _path(key: str) -> Path:
    return Path(os.environ.get("TILEWRIGHT_CACHE") or user_cache_path("tilewright"), _version(), _hash(key))


@cache
def _version() -> str:
    """Changes with any of our source files, released or not."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
