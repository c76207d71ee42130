"""TLE-Struct for GPUs: buffers, copies, layouts, staged loops and concurrent partitions."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

from triton.language import core

from tilewright.diagnostics import suggest
from tilewright.tle.buffers import Buffer, allocate, as_buffer, copy_elements, require_alike
from tilewright.tle.tiles import staged
from tilewright.tle.values import builtin, index, mark, plain, require, shape_of, sizes

_SPACES = ("shared_memory", "tensor_memory", "register")
buffered_tensor = Buffer
pipeline = core.range
"""Triton takes no other class in a `for`. The front end tells the two apart by the loop's source line."""


class scope(Enum):
    smem = "smem"
    tmem = "tmem"


smem, tmem = scope.smem, scope.tmem


class _Layout:
    """How a buffer is spread over banks. No layout changes what a kernel computes."""

    def __post_init__(self) -> None:
        vars(self).update({name: plain(value) for name, value in vars(self).items()})


@dataclass(frozen=True)
class swizzled_shared_layout(_Layout):
    vectorSize: int
    perPhase: int
    maxPhase: int
    order: tuple[int, ...]
    numCTAs: Any = None
    numCTAsPerCGA: Any = None
    numCTASplit: Any = None
    numCTAOrder: Any = None

    @staticmethod
    @builtin
    def make_default(rank: int) -> Any:
        return core.constexpr(swizzled_shared_layout(1, 1, 1, tuple(reversed(range(plain(rank))))))


@dataclass(frozen=True)
class nv_mma_shared_layout(_Layout):
    shape: tuple[int, ...]
    order: tuple[int, ...]
    elemType: Any
    numCTAsPerCGA: Any = None
    numCTASplit: Any = None
    numCTAOrder: Any = None
    fp4Padded: bool = False
    swizzled: bool = True

    @staticmethod
    @builtin
    def make_default(shape: Any, elemType: Any) -> Any:
        return core.constexpr(nv_mma_shared_layout(shape, tuple(reversed(range(len(shape)))), elemType))


@dataclass(frozen=True)
class tensor_memory_layout(_Layout):
    blockM: int
    blockN: int
    unpacked: bool = True
    CTASplitM: int = 1
    CTASplitN: int = 1

    @staticmethod
    @builtin
    def make_default(shape: Any) -> Any:
        return core.constexpr(tensor_memory_layout(shape[0], shape[1]))


@builtin
def alloc(
    shape: Any,
    dtype: Any,
    layout: Any = None,
    scope: Any = smem,
    init_value: Any = None,
    nv_mma_shared_layout: Any = True,
    _semantic: Any = None,
) -> Buffer:
    """A local buffer that holds `init_value`, or else undefined contents. It lasts until the program ends."""
    layout, scope = plain(layout), plain(scope)
    require(scope in (smem, tmem), f"`{scope}` is not a scope", "use `tle.gpu.smem` or `tle.gpu.tmem`")
    fits = layout is None or (
        isinstance(layout, _Layout) and isinstance(layout, tensor_memory_layout) == (scope is tmem)
    )
    require(fits, f"a {type(layout).__name__} is not a layout for {scope.value}", "pass `layout=None`")
    swizzle: tuple[int, ...] = () if plain(nv_mma_shared_layout) or layout else (1, 1, 1)
    if isinstance(layout, swizzled_shared_layout):
        swizzle = (layout.vectorSize, layout.perPhase, layout.maxPhase, *layout.order)
    buffer = allocate(_semantic, shape, dtype, scope.value, swizzle)
    if plain(init_value) is not None:
        buffer.write(_semantic.to_tensor(init_value), _semantic)
    return buffer


@builtin
def copy(src: Any, dst: Any, shape: Any, offsets: Any = None, _semantic: Any = None) -> None:
    """Copy between a buffer and a tile of pointers, another buffer, or a descriptor's block at `offsets`."""
    descriptor = next((side for side in (src, dst) if isinstance(side, core.tensor_descriptor_base)), None)
    corner = plain(offsets)
    if descriptor is None:
        require(corner is None, "only a descriptor takes offsets", "add them to the pointers")
        return copy_elements(_semantic, src, dst, plain(shape))
    buffer = as_buffer(dst if descriptor is src else src)
    require_alike(buffer, plain(descriptor.block_shape), descriptor.dtype, "the descriptor's block")
    require_alike(buffer, sizes(shape, "a copy's shape"), descriptor.dtype, "the copy")
    fits = isinstance(corner, tuple) and len(corner) == len(buffer.shape)
    require(fits, f"this copy needs {len(buffer.shape)} offsets", "give the block's corner in the tensor")
    corner = [index(_semantic, offset, "an offset") for offset in corner]
    mark(_semantic, "block_copy", corner)
    if descriptor is src:
        buffer.write(descriptor.load(corner, _semantic=_semantic), _semantic)
    else:
        descriptor.store(corner, buffer.read(_semantic), _semantic=_semantic)
    mark(_semantic, "end")
    return None


@builtin
def local_ptr(buffer: Any, indices: Any = None, _semantic: Any = None) -> Any:
    """Pointers for `tl.load`, `tl.store` and the atomics: to the whole buffer, or at `indices`."""
    buffer, indices = as_buffer(buffer), plain(indices)
    if indices is None:
        return buffer.whole(_semantic)
    return buffer.at(indices if isinstance(indices, tuple) else (indices,), _semantic)


@builtin
def local_load(buffer: Any, _semantic: Any = None) -> Any:
    """The whole buffer as a tile."""
    return as_buffer(buffer).read(_semantic)


@builtin
def local_store(dst: Any, src: Any, _semantic: Any = None) -> None:
    """Fill the whole buffer with a tile."""
    as_buffer(dst).write(_semantic.to_tensor(src), _semantic)


@builtin
def memory_space(input: Any, space: Any, _semantic: Any = None) -> Any:
    """Ask that a tile pass through shared memory or tensor memory, or neither."""
    space = plain(space)
    require(space in _SPACES, f"`{space}` is not a memory space", suggest(str(space), _SPACES))
    if space == "tensor_memory":
        buffer = allocate(_semantic, shape_of(input), input.dtype, tmem.value)
        buffer.write(input, _semantic)
        return buffer.read(_semantic)
    return staged(_semantic, input) if space == "shared_memory" else input


storage_kind = memory_space


@builtin
def warp_specialize(
    functions_and_args: Any,
    worker_num_warps: Any,
    worker_num_regs: Any = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> None:
    """Run functions at the same time, and wait for all. The first has the kernel's own warps."""
    calls, warps = list(functions_and_args), sizes(worker_num_warps, "`worker_num_warps`")
    registers = plain(worker_num_regs) or (0,) * len(warps)
    problem = f"there are {len(calls) - 1} workers, {len(warps)} counts of warps and {len(registers)} of registers"
    require(len(calls) - 1 == len(warps) == len(registers), problem, "give one for each function after the first")
    mark(_semantic, "concurrent")
    for (function, arguments), own_warps, own_registers in zip(calls, (0, *warps), (0, *registers), strict=True):
        mark(_semantic, "partition", warps=own_warps, registers=own_registers)
        result = _generator.call_JitFunction(plain(function), list(arguments), {})
        require(plain(result) in (None, ()), "a partition returns a value", "store it in a local buffer")
        mark(_semantic, "end")
    mark(_semantic, "end")
