"""Finds loads that leave a view, by running only a kernel's index code.

A pointer on a GPU reaches the whole allocation, and some kernels count on it: they take `x[0]` and walk on to `x[1]`.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
from xdsl.rewriter import Rewriter

from tilewright.diagnostics import KernelError
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.interpreter import interpret
from tilewright.ir.launch import Argument, Kernel, Launch
from tilewright.ir.passes.dce import eliminate_dead_code

_FLAGS = "reach.flags"


def loads_outside(launch: Launch, parameters: Iterable[str]) -> dict[str, tuple[bool, bool]]:
    """Whether each tensor is read below its lowest element, and whether above its highest.

    Every program is tried if the offsets depend on data. Otherwise only those at the corners of the grid are.
    """
    spans = tuple((name, *_offset_bounds(launch.arguments[name])) for name in parameters)
    probe = _probe(launch.kernel, spans)
    if any(isinstance(op, tw.LoadOp) for op in probe.op.walk()):
        flags = _flags(Launch(probe, launch.grid, launch.arguments), len(spans), None)
    else:
        flags = _flags_at_corners(probe, launch.grid, tuple(launch.scalars.items()), len(spans))
    return {name: (bool(below), bool(above)) for (name, _, _), (below, above) in zip(spans, flags, strict=True)}


@lru_cache(maxsize=1024)
def _flags_at_corners(
    probe: Kernel, grid: tuple[int, int, int], scalars: tuple[tuple[str, float], ...], count: int
) -> Array:
    """A probe with no loads needs none of the tensors, so a repeated launch has the same answer."""
    blanks = {name: np.zeros(1, tw.dtype_of(value).numpy) for name, value in probe.op.arguments.items()}
    corners = np.ravel_multi_index(np.ix_(*([0, size - 1] for size in grid)), grid, order="F")
    return _flags(Launch(probe, grid, {**blanks, **dict(scalars)}), count, np.unique(corners))


def _flags(probing: Launch, count: int, programs: Array | None) -> Array:
    flags = np.zeros((count, 2), np.bool_)
    with suppress(KernelError):  # The launch itself will report it.
        interpret(replace(probing, arguments={**probing.arguments, _FLAGS: flags}), programs)
    return flags


def _offset_bounds(array: Argument) -> tuple[int, int]:
    assert isinstance(array, np.ndarray)
    low, high = ((bound - array.ctypes.data) // array.itemsize for bound in np.lib.array_utils.byte_bounds(array))
    return low, high


@lru_cache(maxsize=256)
def _probe(kernel: Kernel, spans: tuple[tuple[str, int, int], ...]) -> Kernel:
    """The kernel with one effect only: a load outside a span sets a flag."""
    body = kernel.op.body.clone()
    flags = body.block.insert_arg(tw.BufferType(tw.value_type(DType.BOOL)), len(body.block.args))
    probe = tw.KernelOp(kernel.name, [*kernel.op.arguments, _FLAGS], body)
    watched = {probe.arguments[name]: (place, bounds) for place, (name, *bounds) in enumerate(spans)}
    for op in list(probe.walk(region_first=True)):
        builder = Builder.ahead_of(op, op.location) if op.parent else None
        if builder and isinstance(op, tw.LoadOp) and op.buffer in watched:
            (place, (low, high)), shape = watched[op.buffer], tw.shape_of(op.offsets)
            offsets, true = builder.cast(op.offsets, DType.I64), builder.constant(1, DType.BOOL, shape)
            for side, outside in enumerate((builder.apply("lt", offsets, low), builder.apply("ge", offsets, high))):
                flag = builder.constant(2 * place + side, DType.I64, shape)
                builder.insert(tw.StoreOp(flags, flag, builder.apply("and", op.mask, outside), true))
        elif builder and isinstance(op, tw.AtomicOp):
            op.result.replace_all_uses_with(builder.insert(tw.LoadOp(op.buffer, op.offsets, op.mask, op.value)).result)
        if isinstance(op, tw.StoreOp | tw.AtomicOp | tw.PrintOp | tw.AssertOp):
            Rewriter.erase_op(op)
    eliminate_dead_code(probe, keep_waits=False)
    return Kernel(probe, kernel.digest)
