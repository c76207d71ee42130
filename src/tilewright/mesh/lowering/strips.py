"""Cuts a block's work into strips of tiles, to leave out what lies beyond a limit and to mask only what an edge cuts.

A sweep has a fixed size, so a length that varies takes two loops: one of wide strips, and one of narrow ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.ir.index import Expr, call, less
from tilewright.machine.formats import TILE
from tilewright.mesh import program as p
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.analysis.views import Frame
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.subblocks import strip_grain, strip_width
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tile_ops import TileOp, Tiles

_Body = tuple[TileOp, ...]


def moved(tiles: Tiles, places: Expr) -> Tiles:
    return replace(tiles, base=tiles.base + places)


def strips(context: Context, frame: Frame, body: _Body, trims: bool) -> Iterator[tuple[_Body, int, int]]:
    """The operations, rows and columns of each sweep that stands for one over a whole block. Each is yielded inside
    the loop or the branch that it belongs to. If it `trims`, there is none for the tiles beyond a limit."""
    rows = context.assignment.tiles(frame[0])
    for across, width in _along(context, frame, 1, body, rows, trims):
        for down, height in _along(context, frame, 0, across, width, trims):
            yield down, height, width


def _along(
    context: Context, frame: Frame, way: int, body: _Body, breadth: int, trims: bool
) -> Iterator[tuple[_Body, int]]:
    code, ranges, tiles = context.code, context.code.ranges, context.assignment.tiles(frame[way])
    live = context.walker.live_tiles(frame[way]) if trims else None
    masks = [op for op in body if isinstance(op, ops.Mask) and _steps(op)[way] == 1]
    plain, clean = tuple(op for op in body if op not in masks), Expr(tiles) if live is None else live
    for mask in masks:
        room = call("max", mask.bound - max(_steps(mask)[1 - way], 0) * (breadth * TILE - 1), 0, ranges=ranges)
        clean = call("min", clean, call("div", room, TILE, ranges=ranges), ranges=ranges)
    if live is None and not clean.is_constant:
        is_cut = code.let("is_cut", less(clean, tiles, ranges))
        for condition, chosen in ((1 - is_cut, plain), (is_cut, body)):
            with code.when(condition):
                yield chosen, tiles
        return
    grain = strip_grain(tiles, max(map(context.assignment.tiles, context.graph.steering(frame[way] or "")), default=1))
    spans = _spans(context, tiles, clean, Expr(tiles) if live is None else live, bool(masks), grain)
    for start, size, is_clean in spans:
        yield tuple(_shifted(op, way, start) for op in (plain if is_clean else body)), size


def _spans(
    context: Context, tiles: int, clean: Expr, live: Expr, masked: bool, grain: int
) -> Iterator[tuple[Expr, int, bool]]:
    """Where each strip starts, its size, and if it is wide and among the `clean` tiles. The last may pass the limit."""
    code, width = context.code, strip_width(tiles)
    if clean.is_constant and live.is_constant:
        # A size that no sub-block divides would cost more than a few masks.
        whole = live.constant if clean == live else clean.constant // width * width
        sizes = ((0, whole, True), (whole, live.constant - whole, False))
        yield from ((Expr(start), size, is_clean) for start, size, is_clean in sizes if size)
        return
    wide = code.let("strips", call("div", clean, width, ranges=code.ranges)) if width > 1 or masked else Expr()
    narrow = call("div", live + grain - 1, grain, ranges=code.ranges) - wide * (width // grain)
    for name, first, count, size in (("strip", Expr(), wide, width), ("rest", wide * width, narrow, grain)):
        if count != Expr():
            with code.loop(name, count) as trip:
                yield first + trip * size, size, name == "strip"


def depths(context: Context, axis: str) -> Iterator[tuple[Expr, int]]:
    """Where each strip of a block that is summed over starts, and its tiles."""
    cut, walker = context.assignment.cuts[axis], context.walker
    if (live := walker.live_tiles(axis)) is not None:
        yield from ((start, size) for start, size, _ in _spans(context, cut.tiles, live, live, False, 1))
        return
    is_short = walker.is_last(axis) if cut.last_tiles < cut.tiles else Expr()
    for condition, size in ((1 - is_short, cut.tiles), (is_short, cut.last_tiles)):
        with context.code.when(condition):
            yield Expr(), size


def _wanted_tiles(context: Context, task: t.Load, axis: str | None) -> Expr | None:
    """Of a load's block, as far as a limit. Outside the axis's own loop, it may serve cores whose limits differ."""
    limit = context.graph.analysis.limits.get(axis or "")
    if limit is None or axis in context.walker.at.trips:
        return context.walker.live_tiles(axis)
    return context.walker.live_tiles(axis, limit.steered_by - task.needs)


def limit_edges(context: Context, task: t.Load) -> Iterator[p.Edge]:
    """Where a read may stop."""
    for way, axis in enumerate(task.frame):
        limit = context.graph.analysis.limits.get(axis or "")
        if limit and not {*limit.guards} <= {*task.guards} and (live := _wanted_tiles(context, task, axis)):
            yield p.Edge(1 - way, way, live * TILE)


def pad_to_limit(
    context: Context, task: t.Load, tiles: Tiles, edges: Sequence[p.Edge], role: p.Role, wanted: Expr
) -> bool:
    """Pad a block line by line as far as the limit of one of its axes. False if neither has one."""
    code, ranges = context.code, context.code.ranges
    for way, axis in enumerate(task.frame):
        if (live := _wanted_tiles(context, task, axis)) is None:
            continue
        breadth, first = context.assignment.tiles(task.frame[1 - way]), live
        for edge in edges:
            along, other = _steps(edge)[way], _steps(edge)[1 - way]
            room = call("max", edge.bound, 0, ranges=ranges) if along == 1 and not other else Expr()
            first = call("min", first, call("div", room, TILE, ranges=ranges), ranges=ranges)
        first = code.let("first_cut", first)
        with code.when(wanted), code.loop("line", live - first) as trip:
            line = first + trip
            inside = tuple(replace(edge, bound=edge.bound - line * (_steps(edge)[way] * TILE)) for edge in edges)
            region = p.Region(*((1, breadth), (breadth, 1))[way], inside)
            code.add(role, p.Pad(region, _from(tiles, way, line), task.other, location=task.location))
        return True
    return False


def _steps(edge: ops.Mask | p.Edge) -> tuple[int, int]:
    return edge.row_step, edge.column_step


def _from(tiles: Tiles, way: int, start: Expr) -> Tiles:
    return moved(tiles, start * (tiles.row_pitch, tiles.column_pitch)[way])


def _shifted(op: TileOp, way: int, start: Expr) -> TileOp:
    """The operation for a sweep that starts so many tiles down or across."""
    match op:
        case ops.Unpack() | ops.Fold():
            return replace(op, source=_from(op.source, way, start))
        case ops.Combine():
            return replace(op, lhs=_from(op.lhs, way, start), rhs=_from(op.rhs, way, start))
        case ops.Matmul():
            return replace(op, rhs=_from(op.rhs, 1, start)) if way else replace(op, lhs=_from(op.lhs, 0, start))
        case ops.Mask():
            return replace(op, bound=op.bound - start * (_steps(op)[way] * TILE))
        case ops.Pack():
            return replace(op, target=_from(op.target, way, start))
    return op
