"""Puts a fence between each pack into scratch memory and the next sweep that unpacks from there."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tilewright.machine.formats import Format
from tilewright.mesh import program as p
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.lowering.code import Strips
from tilewright.mesh.lowering.storage import Storage
from tilewright.mesh.program import Statement
from tilewright.mesh.tile_ops import Tiles

Dirty = frozenset[tuple[int, int]]
"""The scratch blocks, by buffer and first tile, that the packer may still be writing."""


def insert_fences(body: tuple[Statement, ...], storage: Storage) -> tuple[Statement, ...]:
    return _fenced(body, frozenset(), storage)[0]


def _blocks(sweeps: Iterable[p.Sweep], storage: Storage, packed: bool) -> Dirty:
    chosen = (op for sweep in sweeps for op in sweep.ops if isinstance(op, ops.Pack) == packed)
    parts = (part for op in chosen for part in vars(op).values())
    return frozenset(
        (tiles.buffer.index, storage.slot_start(tiles))
        for tiles in parts
        if isinstance(tiles, Tiles) and tiles.buffer.scratch
    )


def _fenced(body: tuple[Statement, ...], dirty: Dirty, storage: Storage) -> tuple[tuple[Statement, ...], Dirty]:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, p.Sweep | Strips):
            parts = statement.body if isinstance(statement, Strips) else (statement,)
            sweeps = [part for part in p.walk(parts) if isinstance(part, p.Sweep)]
            if dirty & _blocks(sweeps, storage, packed=False):
                result.append(p.Fence(storage.shared("fence", Format.BF16), location=sweeps[0].location))
                dirty = frozenset()
            dirty |= _blocks(sweeps, storage, packed=True)
            result += parts
        elif isinstance(statement, p.Loop | p.When):
            inner, after = _fenced(statement.body, dirty, storage)
            while isinstance(statement, p.Loop) and not after <= dirty:
                inner, after = _fenced(statement.body, dirty := dirty | after, storage)
            result.append(replace(statement, body=inner))
            dirty |= after
        else:
            result.append(statement)
    return tuple(result), dirty
