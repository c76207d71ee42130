"""Reads users' text. Writes files whole or not at all, and folders without losing what others put in them."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
import sys
import uuid
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.diagnostics import InputError, Location

Content = str | bytes | Mapping[str, Any]
"""A mapping is of arrays by name, for an `.npz` file."""

_LEDGER = ".emitted"
"""The checksums of the files that we wrote in a folder, as `sha256sum` lists them."""


def read_text(file: str, most: int = 64 << 20) -> str:
    """A user's file of at most `most` bytes, without the byte-order mark and line ends that some editors give it."""
    try:
        with open(file, "rb") as stream:
            content = stream.read(most + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read the file: {reason.lower()}", Location(file), hint="check the path") from None
    if len(content) > most:
        raise InputError(f"the file is over {most >> 20} MiB", Location(file), hint="check that it is the right one")
    try:
        return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        notes = [f"the first bad byte is on line {content.count(10, 0, error.start) + 1}"]
        raise InputError("the file is not UTF-8 text", Location(file), notes=notes, hint="save it as UTF-8") from None


def write_file(path: str | Path, content: Content) -> None:
    """A reader, or a crash, meets the old file or the new one. A device or a standard stream is written directly."""
    path = Path(path)
    with _explaining(path):
        if stream := _stream_at(path):
            with stream:
                _write(stream, content)
            return
        with _draft(path := path.resolve(), content) as draft:
            draft.replace(path)


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Refuse, before any long work, a place where writing is bound to fail."""
    with _explaining(path):
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if nearest.is_dir() != (folder or nearest != path):
            reason = "it is a folder" if nearest.is_dir() else f"`{nearest}` is not a folder"
            raise OSError(0, reason)
        if not os.access(nearest, os.W_OK):
            raise OSError(0, "permission denied")


def write_folder(folder: Path, files: Mapping[str, Content], derived: Collection[str] = ()) -> None:
    """Replace what an earlier call wrote in the folder. No file changes until all the new ones are written.

    Only our own files, as we left them, are overwritten or removed. Any other that is in the way is renamed, and so
    are those named in `derived`, which others make from ours, if ours change.
    """
    with _explaining(folder), ExitStack() as stack:
        drafts = {name: stack.enter_context(_draft(folder / name, content)) for name, content in files.items()}
        new, ours = {name: _checksum(draft) for name, draft in drafts.items()}, _read_ledger(folder)
        known = {*new, *ours}
        found = {path.name: _checksum(path) for path in folder.iterdir() if path.name in known and path.is_file()}
        untouched = {name for name, checksum in found.items() if ours.get(name) == checksum}
        changed = {name for name in (*new, *untouched) if new.get(name) != found.get(name)}
        for name in sorted({*derived, *changed} - untouched) if changed else ():
            _set_aside(folder / name)
        for name in changed:
            if name in drafts:
                drafts[name].replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
        write_file(folder / _LEDGER, "".join(f"{checksum}  {name}\n" for name, checksum in sorted(new.items())))


def withdraw_folder(folder: Path, derived: Collection[str] = ()) -> None:
    """Remove what `write_folder` wrote, and the folder too if that was all."""
    write_folder(folder, {}, derived)
    with suppress(OSError):
        (folder / _LEDGER).unlink()
        folder.rmdir()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason, hint = (error.strerror or str(error)).lower(), "name a place that you may write to, on a disk with room"
        raise InputError(f"cannot write to this path: {reason}", Location(str(path)), hint=hint) from None


def _stream_at(path: Path) -> BinaryIO | None:
    """`/dev/stdout` may lead to a log, which must be added to and not replaced."""
    if not path.exists():
        return None
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(number)):
                stream.flush()
                return open(number, "wb", closefd=False)
    return None if path.is_file() else path.open("wb")


@contextmanager
def _draft(path: Path, content: Content) -> Iterator[Path]:
    """A hidden file beside `path`, with the same permissions, that is on the disk. It goes unless it is renamed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:
            if path.is_file():
                shutil.copymode(path, draft)
            _write(stream, content)
            stream.flush()
            os.fsync(stream)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _write(stream: BinaryIO, content: Content) -> None:
    if isinstance(content, str | bytes):
        stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        return
    import numpy as np

    # `np.savez` would take an array named `file` for one of its own parameters.
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in content.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read_ledger(folder: Path) -> dict[str, str]:
    lines = (folder / _LEDGER).read_text("utf-8", "replace").splitlines() if (folder / _LEDGER).exists() else []
    return {name: checksum for checksum, _, name in (line.partition("  ") for line in lines)}


def _set_aside(path: Path) -> None:
    """Under the name that `cp --backup=numbered` would give it."""
    if os.path.lexists(path):
        names = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
        backup = path.rename(next(name for name in names if not os.path.lexists(name)))
        logging.getLogger("tilewright").warning("note: kept the earlier %s as %s", path, backup.name)
