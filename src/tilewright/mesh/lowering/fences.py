"""Puts a fence between each pack into scratch memory and the next sweep that unpacks from there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tilewright.mesh import program as p
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.program import Statement
from tilewright.mesh.tile_ops import Buffer, Tiles

Dirty = frozenset[tuple[int, int]]
"""The scratch blocks, by buffer and first tile, that the packer may still be writing."""


def insert_fences(body: tuple[Statement, ...], token: Callable[[], Buffer]) -> tuple[Statement, ...]:
    return _fenced(body, frozenset(), token)[0]


def _blocks(sweep: p.Sweep, packed: bool) -> Dirty:
    parts = (part for op in sweep.ops if isinstance(op, ops.Pack) == packed for part in vars(op).values())
    return frozenset(
        (tiles.buffer.index, tiles.base.constant)
        for tiles in parts
        if isinstance(tiles, Tiles) and tiles.buffer.scratch
    )


def _fenced(
    body: tuple[Statement, ...], dirty: Dirty, token: Callable[[], Buffer]
) -> tuple[tuple[Statement, ...], Dirty]:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, p.Sweep):
            if dirty & _blocks(statement, packed=False):
                result.append(p.Fence(token(), location=statement.location))
                dirty = frozenset()
            dirty |= _blocks(statement, packed=True)
        elif isinstance(statement, p.Loop | p.When):
            inner, after = _fenced(statement.body, dirty, token)
            while isinstance(statement, p.Loop) and not after <= dirty:
                inner, after = _fenced(statement.body, dirty := dirty | after, token)
            statement, dirty = replace(statement, body=inner), dirty | after
        result.append(statement)
    return tuple(result), dirty
