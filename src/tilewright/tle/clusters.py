"""Device meshes, and what the programs of one cluster can do together."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from triton.language import core

from tilewright.diagnostics import suggest
from tilewright.tle.buffers import Buffer, as_buffer
from tilewright.tle.values import builtin, index, mark, plain, require


@dataclass(init=False, unsafe_hash=True)
class device_mesh:
    """Named axes over programs, by level: `{"block_cluster": [("x", 2), ("y", 4)]}`. Indexing gives a part of it."""

    shape: tuple[int, ...]
    dim_names: tuple[str, ...]
    physical_ids: tuple[int, ...]
    launch_shape: tuple[int, ...]
    launch_dim_names: tuple[str, ...]
    levels: tuple[str, ...]
    """The level of each launch axis."""

    def __init__(self, topology: Mapping[str, Any]) -> None:
        hint = 'write it as {"block_cluster": [("x", 2), ("y", 2)]}'
        require(isinstance(topology, Mapping) and topology, "a mesh needs a mapping of levels to axes", hint)
        axes = [
            (level, axis)
            for level, given in topology.items()
            for axis in (given if isinstance(given, list | tuple) and given else [(level, given)])
        ]
        for _, axis in axes:
            is_pair = isinstance(axis, list | tuple) and len(axis) == 2 and isinstance(axis[0], str)
            require(is_pair and isinstance(axis[1], int) and axis[1] > 0, f"{axis!r} is not a name and a size", hint)
        self.levels = tuple(level for level, _ in axes)
        self.dim_names = self.launch_dim_names = tuple(name for _, (name, _) in axes)
        self.shape = self.launch_shape = tuple(size for _, (_, size) in axes)
        self.physical_ids = tuple(range(math.prod(self.shape)))
        require(len(set(self.dim_names)) == self.ndim, "two axes of the mesh have one name", "rename one")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.physical_ids)

    @property
    def is_whole(self) -> bool:
        return (self.shape, self.dim_names) == (self.launch_shape, self.launch_dim_names)

    def __getitem__(self, key: Any) -> device_mesh:
        keys = list(key) if isinstance(key, tuple) else [key]
        rest = keys.index(...) if ... in keys else len(keys)
        keys[rest : rest + 1] = [slice(None)] * (self.ndim - len(keys) + (... in keys))
        names = tuple(name for name, each in zip(self.dim_names, keys, strict=True) if isinstance(each, slice))
        return self._with(np.reshape(self.physical_ids, self.shape)[tuple(keys)], names)

    def reshape(self, *shape: Any) -> device_mesh:
        ids = np.array(self.physical_ids).reshape(*shape)
        names = ("flat",) if ids.ndim == 1 else tuple(f"dim{dim}" for dim in range(ids.ndim))
        return self._with(ids, self.dim_names if ids.ndim == self.ndim else names)

    def flatten(self) -> device_mesh:
        return self.reshape(self.size)

    def _with(self, ids: Any, names: tuple[str, ...]) -> device_mesh:
        require(ids.size, "this part of the mesh is empty", "check the slice")
        part = copy.copy(self)
        part.shape, part.dim_names, part.physical_ids = ids.shape, names, tuple(ids.ravel().tolist())
        return part

    def launch_axis(self, axis: str | int) -> int:
        names = self.launch_dim_names
        is_known = axis in names or axis in range(-len(names), len(names))
        require(is_known, f"the mesh has no axis `{axis}`", suggest(str(axis), names))
        return names.index(axis) if isinstance(axis, str) else axis % len(names)


def launch_on(semantic: Any, mesh: Any) -> device_mesh:
    """Say that the kernel runs in clusters of this mesh's shape."""
    mesh = plain(mesh)
    require(isinstance(mesh, device_mesh), "this needs a `tle.device_mesh`", "pass one as a `tl.constexpr` argument")
    used = {level for level, size in zip(mesh.levels, mesh.launch_shape, strict=True) if size > 1} or {mesh.levels[-1]}
    problem = f"a mesh over {' and '.join(f'`{level}`' for level in sorted(used))} is not supported"
    require(used in ({"block_cluster"}, {"block"}), problem, "a launch has one chip: use `block_cluster` or `block`")
    mark(semantic, "cluster", shape=mesh.launch_shape, whole_grid=used == {"block"})
    return cast(device_mesh, mesh)


@builtin
def shard_id(mesh: Any, axis: Any, _semantic: Any = None) -> Any:
    return mark(_semantic, "shard_id", axis=launch_on(_semantic, mesh).launch_axis(plain(axis)))


@builtin
def distributed_barrier(mesh: Any = None, _semantic: Any = None) -> None:
    mark(_semantic, "barrier", members=() if plain(mesh) is None else launch_on(_semantic, mesh).physical_ids)


@builtin
def remote(tensor: Any, shard_id: Any, scope: Any = None, _semantic: Any = None) -> Any:
    """The same buffer, or the same pointers, in another program of the cluster."""
    mesh, peer = None if plain(scope) is None else launch_on(_semantic, scope), plain(shard_id)
    if isinstance(peer, tuple):
        require(mesh and len(peer) == mesh.ndim, "coordinates need a `scope` with as many axes", "pass the mesh")
        assert mesh is not None
        coordinates, peer = peer, _semantic.to_tensor(0)
        for place, size in zip(coordinates, mesh.shape, strict=True):
            peer = _semantic.add(_semantic.mul(peer, size, False), index(_semantic, place, "a coordinate", size), False)
    rank = index(_semantic, peer, "the peer", math.prod(mesh.launch_shape) if mesh else None)
    pointer = tensor.first if isinstance(tensor, Buffer) else tensor
    is_pointer = isinstance(pointer, core.tensor) and pointer.dtype.is_ptr()
    require(is_pointer, "only a local buffer, or pointers into one, can be remote", "store the tile in a buffer")
    there = mark(_semantic, "remote", [pointer, _semantic.splat(rank, pointer.shape)], pointer.type)
    return replace(tensor, first=there) if isinstance(tensor, Buffer) else there


def _counter(semantic: Any, counters: Any, slot: Any) -> Any:
    problem = f"the counters are {list(as_buffer(counters).shape)} of {counters.dtype}"
    require(len(counters.shape) == 1 and counters.dtype == core.int32, problem, "allocate a vector of `tl.int32`")
    return counters.at([index(semantic, slot, "the counter", counters.shape[0])], semantic)


@builtin
def signal(counters: Any, peer: Any, slot_id: Any, value: Any = 1, scope: Any = None, _semantic: Any = None) -> None:
    """Add to a peer's counter, after all that this program has written."""
    counter = remote(_counter(_semantic, counters, slot_id), peer, scope, _semantic)
    core.atomic_add(counter, index(_semantic, value, "the signal"), _semantic=_semantic)


@builtin
def signal_wait(counters: Any, slot_id: Any, wait_kind: Any = "signal", target: Any = 1, _semantic: Any = None) -> None:
    """Wait until this program's own counter has reached `target`."""
    require(plain(wait_kind) == "signal", f"waiting for a `{plain(wait_kind)}` is not supported", 'use "signal"')
    mark(_semantic, "wait", [_counter(_semantic, counters, slot_id), index(_semantic, target, "the target")])
