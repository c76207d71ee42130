"""What the printers of one kernel share: its text so far, the headers that it needs, and the names of things."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from tilewright.mesh.metalium.source import Source, identifier
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer


class Printer(Source):
    def __init__(self, program: MeshProgram) -> None:
        super().__init__()
        self.program = program
        self.headers: dict[str, None] = {}
        self.definitions: dict[str, None] = {}
        self.buffers: set[Buffer] = set()
        """Those that the text names."""
        self._names: dict[Hashable, str] = {}
        self._tables: dict[tuple[int, ...], str] = {}

    def include(self, *headers: str) -> None:
        self.headers |= dict.fromkeys(headers)

    def define(self, function: str) -> None:
        self.definitions[function] = None

    def table(self, element: str, values: tuple[int, ...]) -> str:
        """The name of a constant array."""
        name = self._tables.setdefault(values, f"table_{len(self._tables)}")
        self.define(f"constexpr {element} {name}[] = {{{', '.join(map(hex, values))}}};")
        return name

    def buffer(self, buffer: Buffer) -> str:
        self.buffers.add(buffer)
        return self._name(buffer, "cb")

    def tensor(self, tensor: DeviceTensor, suffix: str = "pages") -> str:
        return self._name(tensor, suffix)

    def _name(self, owner: Buffer | DeviceTensor, suffix: str) -> str:
        if (owner, suffix) not in self._names:
            self._names[owner, suffix] = identifier(owner.name, suffix, self._names.values())
        return self._names[owner, suffix]


def to_float32(value: float) -> np.float32:
    with np.errstate(over="ignore"):
        return np.float32(value)


def float_literal(value: float, double: bool = False) -> str:
    number, suffix = (float(value), "") if double else (to_float32(value), "f")
    if math.isnan(number):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(number):
        return f"{'-' if number < 0 else ''}__builtin_inf{suffix}()"
    return f"{number!s}{suffix}"
