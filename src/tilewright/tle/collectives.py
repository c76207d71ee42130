"""Tiles that are spread over a cluster, and the sums and gathers that change how."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

from triton.language import core

from tilewright.tle.clusters import device_mesh, launch_on, shard_id
from tilewright.tle.tiles import extract_tile
from tilewright.tle.values import Composite, builtin, mark, plain, require, shape_of

Axes = tuple[str, ...]
B = core.constexpr(None)
"""Every program has the whole dimension."""


@dataclass(frozen=True)
class S:
    """A dimension is split over these axes of the mesh, the coarsest first."""

    axis: Any


@dataclass(frozen=True)
class P:
    """The tile is the sum of what the programs along these axes hold."""

    axis: Any


@dataclass(frozen=True)
class ShardingSpec(Composite):
    mesh: device_mesh
    split: tuple[Axes, ...]
    partial: Axes

    def splits(self, rank: int) -> tuple[Axes, ...]:
        problem = f"the sharding has {len(self.split)} dimensions, and the tile has {rank}"
        require(len(self.split) in (0, rank), problem, "give `tle.S(axis)` or `tle.B` for each")
        return self.split or ((),) * rank

    def count(self, axes: Axes) -> int:
        return math.prod(self.mesh.launch_shape[self.mesh.launch_axis(axis)] for axis in axes)


@dataclass(frozen=True)
class ShardedTensor(Composite):
    handle: Any
    """This program's part."""
    sharding: ShardingSpec

    @property
    def shape(self) -> tuple[int, ...]:
        own = shape_of(self.handle)
        return tuple(n * self.sharding.count(axes) for n, axes in zip(own, self.sharding.splits(len(own)), strict=True))


def _axes(given: Any) -> Axes:
    given = plain(given)
    if isinstance(given, S | P):
        return _axes(given.axis)
    return sum(map(_axes, given), ()) if isinstance(given, tuple) else () if given is None else (given,)


@builtin
def sharding(mesh: Any, split: Any = None, partial: Any = None) -> ShardingSpec:
    mesh = plain(mesh)
    is_whole = isinstance(mesh, device_mesh) and mesh.is_whole
    require(is_whole, "a sharding needs a whole `tle.device_mesh`", "pass the mesh before it is sliced or reshaped")
    found = ShardingSpec(mesh, tuple(map(_axes, plain(split) or ())), _axes(partial))
    used = [mesh.launch_axis(axis) for axis in sum(found.split, found.partial)]
    require(len(set(used)) == len(used), "the sharding uses an axis of the mesh twice", "give each axis one role")
    return found


@builtin
def make_sharded_tensor(handle: Any, sharding: Any, shape: Any = None) -> ShardedTensor:
    require(isinstance(handle, core.tensor), "only a tile can be sharded", "pass this program's part, once loaded")
    require(isinstance(plain(sharding), ShardingSpec), "this needs a sharding", "make one with `tle.sharding`")
    tensor = ShardedTensor(handle, plain(sharding))
    require(plain(shape) in (None, tensor.shape), f"the parts make up {list(tensor.shape)}", "check `shape`")
    return tensor


def _sharded(tensor: Any, mesh: device_mesh | None = None) -> ShardedTensor:
    is_fit = isinstance(tensor, ShardedTensor) and mesh in (None, tensor.sharding.mesh)
    require(is_fit, "this needs sharded tensors on one mesh", "make them with `tle.make_sharded_tensor`")
    return cast(ShardedTensor, tensor)


def _gather(semantic: Any, tile: Any, axis: int, count: int, dim: int) -> Any:
    # A marker's operands have the shape of its result, so the tile goes in repeated.
    shape = list(shape_of(tile))
    repeated = semantic.broadcast_impl_shape(semantic.expand_dims(tile, dim), [*shape[:dim], count, *shape[dim:]])
    shape[dim] *= count
    return semantic.reshape(mark(semantic, "gather", [repeated], repeated.type, axis=axis, dim=dim), shape, False)


@builtin
def reshard(tensor: Any, spec: Any, _semantic: Any = None) -> ShardedTensor:
    """Sum what stops being partial, gather what stops being split, then keep this program's part."""
    require(isinstance(spec := plain(spec), ShardingSpec), "this needs a sharding", "make one with `tle.sharding`")
    mesh = launch_on(_semantic, spec.mesh)
    tile, old = _sharded(tensor, mesh).handle, tensor.sharding
    require(set(spec.partial) <= set(old.partial), "a tile cannot become partial", "leave `partial` out")
    for axis in (axis for axis in old.partial if axis not in spec.partial):
        tile = mark(_semantic, "sum", [tile], tile.type, axis=mesh.launch_axis(axis))
    rank = len(tile.shape)
    changes = [(d, a, b) for d, (a, b) in enumerate(zip(old.splits(rank), spec.splits(rank), strict=True)) if a != b]
    for dim, before, _ in changes:
        for axis in reversed(before):
            tile = _gather(_semantic, tile, mesh.launch_axis(axis), spec.count((axis,)), dim)
    for dim, _, after in changes:
        for axis in after:
            shape = [size // spec.count((axis,)) if d == dim else size for d, size in enumerate(shape_of(tile))]
            place = [shard_id(mesh, axis, _semantic) if d == dim else 0 for d in range(rank)]
            tile = extract_tile(tile, place, shape, _semantic)
    return ShardedTensor(tile, spec)


@builtin
def distributed_dot(a: Any, b: Any, c: Any = None, _semantic: Any = None) -> ShardedTensor:
    """`a @ b + c`, split as `a`'s rows and `b`'s columns are. It is partial if both split the inner dimension alike."""
    mesh = _sharded(a).sharding.mesh
    fits = len(a.shape) == len(_sharded(b, mesh).shape) == 2 and a.shape[1] == b.shape[0]
    require(fits, f"{list(a.shape)} cannot be multiplied by {list(b.shape)}", "pass matrices with one inner size")
    (rows, inner), (other_inner, columns) = a.sharding.splits(2), b.sharding.splits(2)
    inner = inner if inner == other_inner else ()
    columns = () if set(rows) & set(columns) else columns
    lhs = reshard(a, ShardingSpec(mesh, (rows, inner), ()), _semantic).handle
    rhs = reshard(b, ShardingSpec(mesh, (inner, columns), ()), _semantic).handle
    product = ShardingSpec(mesh, (rows, columns), inner)
    if plain(c) is None:
        return ShardedTensor(core.dot(lhs, rhs, _semantic=_semantic), product)
    if _sharded(c, mesh).sharding == product:
        return ShardedTensor(core.dot(lhs, rhs, c.handle, _semantic=_semantic), product)
    moved = reshard(ShardedTensor(core.dot(lhs, rhs, _semantic=_semantic), product), c.sharding, _semantic)
    return ShardedTensor(_semantic.add(c.handle, moved.handle, False), c.sharding)
