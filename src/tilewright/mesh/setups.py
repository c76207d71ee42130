"""Place the `Setup`s of a sweep.

The compute processor has three units that each hold one configuration at a time. An operation runs only if the units
that it uses are configured for it, and a `Setup` of the operation does that. The matrix product and the vector unit's
routines share the replay buffer and some address registers, so setting up either undoes the other. The same holds for
an unpack that transposes.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from enum import Enum, auto

from tilewright.mesh.program import Sweep
from tilewright.mesh.tile_ops import Collapse, Combine, Cumsum, Fold, Matmul, Pack, Setup, TileOp, Tiles, Unpack, Vector


class _Unit(Enum):
    OPERANDS = auto()
    """The unpacker, and the matrix unit that it feeds."""
    VECTOR = auto()
    PACKER = auto()


_Configuration = dict[_Unit, tuple[Hashable, ...]]
_TRANSPOSE = "transpose"


def place_setups(sweep: Sweep) -> Sweep:
    """Give a sweep that has no `Setup` the fewest that it needs, assuming nothing of earlier sweeps.

    What a section needs first and also leaves behind for the next is set up once, in the prologue:

        unpack a; unpack b; add; pack    ->    setup add; setup pack | setup a; unpack a; setup b; unpack b; add; pack
    """
    held: _Configuration = {}
    for op in sweep.ops:
        _configure(held, op)
    inherited = set(held)
    prologue: list[Setup] = []
    ops: list[TileOp] = []
    for op in sweep.ops:
        needs, setup = _needs(op), Setup(op, location=op.location)
        if not needs.items() <= held.items():
            ops.append(setup)
            _configure(held, op)
        elif not inherited.isdisjoint(needs):
            # A fold configures two units, and an earlier operation may need something else of one of them.
            prologue.insert(0 if isinstance(op, Fold) else len(prologue), setup)
        inherited -= needs.keys()
        ops.append(op)
    return replace(sweep, ops=tuple(ops), prologue=tuple(prologue))


def _configure(held: _Configuration, op: TileOp) -> None:
    needs = _needs(op)
    if _replays(needs):
        held.pop(_Unit.VECTOR, None)
    elif _Unit.VECTOR in needs and _replays(held):
        del held[_Unit.OPERANDS]
    held |= needs


def _replays(configuration: _Configuration) -> bool:
    """Whether the operands' unit keeps instructions in the replay buffer."""
    return configuration.get(_Unit.OPERANDS, (None,))[0] in (Matmul, _TRANSPOSE)


def _needs(op: TileOp) -> _Configuration:
    match op:
        case Unpack():
            return {_Unit.OPERANDS: (_TRANSPOSE if op.transpose else Unpack, _kind(op.source))}
        case Combine():
            return {_Unit.OPERANDS: (Combine, op.primitive, _kind(op.lhs), _kind(op.rhs))}
        case Matmul():
            return {_Unit.OPERANDS: (Matmul, _kind(op.lhs), _kind(op.rhs), op.lhs.row_pitch, op.transpose)}
        case Vector():
            return {_Unit.VECTOR: (Vector, op.primitive, op.dtype)}
        case Fold():
            return {_Unit.OPERANDS: (Unpack, _kind(op.source)), _Unit.VECTOR: (Vector, op.primitive, op.dtype)}
        case Collapse():
            return {_Unit.VECTOR: (Collapse, op.primitive, op.dtype, op.direction)}
        case Cumsum():
            return {_Unit.VECTOR: (Cumsum,)}
        case Pack():
            return {_Unit.PACKER: (_kind(op.target), op.accumulate)}
    return {}


def _kind(tiles: Tiles) -> Hashable:
    """All that a unit's configuration knows of a buffer."""
    return tiles.buffer.format, tiles.buffer.exact
