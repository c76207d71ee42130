"""Runs a C program natively, with each call of one function sent to a device."""

from __future__ import annotations

import os
import re
import socket
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import IO, Any

from tilewright.diagnostics import InputError, Location, room_to_recurse, suggest
from tilewright.frontends.c import toolchain
from tilewright.frontends.c.calls import Callee
from tilewright.frontends.c.instrument import Intercepted, instrument
from tilewright.frontends.c.reader import read_function
from tilewright.frontends.c.syntax import Module
from tilewright.ir.launch import Device

_SECONDS_TO_STOP = 2


@dataclass(frozen=True)
class Source:
    """A C or C++ program, and the function of it that is to run on a device."""

    files: Sequence[Path]
    function: str
    includes: Sequence[Path | str] = ()
    defines: Sequence[str] = ()
    """Each is `NAME` or `NAME=VALUE`."""


class _Request(IntEnum):
    FIND, READ, WRITE, RETURN = range(4)


@dataclass
class _Harness:
    """The compiler's end of the channel to `harness.c`."""

    channel: socket.socket

    def request(self, kind: _Request, address: int = 0, size: int = 0, data: bytes = b"") -> None:
        self.channel.sendall(struct.pack("3Q", kind, address, size) + data, socket.MSG_NOSIGNAL)

    def receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := self.channel.recv(min(size - len(data), 1 << 20))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    def find(self, address: int) -> tuple[int, int] | None:
        self.request(_Request.FIND, address)
        start, size = struct.unpack("2Q", self.receive(16))
        return (start, size) if start else None

    def read(self, address: int, size: int) -> bytes:
        self.request(_Request.READ, address, size)
        return self.receive(size)

    def write(self, address: int, data: bytes) -> None:
        self.request(_Request.WRITE, address, len(data), data)


def run_program(
    source: Source,
    device: Device,
    arguments: Sequence[str] = (),
    *,
    stdout: IO[Any] | None = None,
    stderr: IO[Any] | None = None,
) -> int:
    """Run `main`, and return its exit status, or minus the signal that killed it. Its streams default to ours."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as name:
        flags = [*(f"-I{folder}" for folder in source.includes), *(f"-D{macro}" for macro in source.defines)]
        program = toolchain.compile_sources(source.files, flags, Path(name))
        functions, callees = [], []
        for symbol in _symbols(program, source):
            inlined = toolchain.inline_into(program, symbol, Path(name))
            functions.append(Intercepted(program.definition(symbol), read_function(inlined, symbol)))
            callees.append(Callee(functions[-1].function, inlined.text))
        executable = toolchain.link(instrument(program, functions), Path(name), source.files[0])
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [source.files[0].with_suffix(""), *arguments],
                executable=executable,
                env=os.environ | {"TILEWRIGHT_CHANNEL": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdout=stdout,
                stderr=stderr,
            )
        try:
            with ours, suppress(ConnectionError):
                _serve(_Harness(ours), functions, callees, device)
            return process.wait()
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
            process.kill()
            process.wait()


def _symbols(program: Module, source: Source) -> list[str]:
    """Overloads, instances of a template and `static` functions in several files all share a name."""
    names = {symbol: program.source_name(symbol) for symbol in program.functions}
    wanted, where = source.function.rpartition("::")[2], Location(str(source.files[0]))
    if "@main" not in names:
        raise InputError(
            "the program has no `main`", where, hint="name the file that calls the function after this one"
        )
    if wanted == "main":
        raise InputError("`main` itself runs on the host", where, hint="move its loops into a function, and name that")
    if symbols := [symbol for symbol, name in names.items() if name == wanted]:
        return symbols
    own = sorted({name for symbol, name in names.items() if program.is_users(symbol)} - {"main"})
    hint = suggest(wanted, own) if own else "move the loops out of `main` into a function, and name that"
    if any(re.search(rf"\b{re.escape(wanted)}\s*\(", file.read_text(errors="replace")) for file in source.files):
        hint = "call it from the program, and name the file that defines it"
    raise InputError(f"the program defines and uses no function called `{wanted}`", where, hint=hint)


def _serve(harness: _Harness, functions: Sequence[Intercepted], callees: Sequence[Callee], device: Device) -> None:
    """Answer calls until the program ends, which closes the channel."""
    while True:
        index, address = struct.unpack("2Q", harness.receive(16))
        frame = functions[index].frame
        slots = harness.read(address, 8 * len(frame))
        values = {name: slots[8 * slot : 8 * slot + size] for slot, (name, size) in enumerate(frame.items())}
        message = "the function's branches nest too deeply: the limit is about 1,000, and each `case` counts as one"
        with room_to_recurse(message, callees[index].function.location, hint="look the values up in a table"):
            callees[index].call(device, harness, values)
        harness.request(_Request.RETURN)
