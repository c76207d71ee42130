"""Finds the run-time arguments that only repeat a tensor's shape.

Libraries mark a sequence length `do_not_specialize` to save compiles on a GPU. Here a new shape compiles anew anyway,
so nothing is saved, and an address that such a length scales could no longer be shown to start on a tile.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from xdsl.ir import SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.launch import Kernel, Launch


def with_shapes_fixed(launch: Launch) -> Launch:
    """Specialise each run-time argument that scales an address and equals the extent of one of the tensors."""
    extents = {extent for value in launch.arguments.values() for extent in getattr(value, "shape", ())}
    fixed = frozenset(name for name in _factors(launch.kernel) if launch.scalars.get(name) in extents)
    return replace(launch, kernel=_specialised(launch.kernel, fixed)) if fixed else launch


@lru_cache(maxsize=1024)
def _specialised(kernel: Kernel, names: frozenset[str]) -> Kernel:
    return replace(kernel, dynamic=kernel.dynamic - names, digest=f"{kernel.digest}/{sorted(names)}")


@lru_cache(maxsize=1024)
def _factors(kernel: Kernel) -> frozenset[str]:
    """The run-time arguments that go into a product of two variables, on the way to an access's offsets."""
    if not kernel.dynamic:
        return frozenset()
    offsets = (op.offsets for op in kernel.op.walk() if isinstance(op, tw.LoadOp | tw.StoreOp | tw.AtomicOp))
    factors = sources(side for value in sources(offsets) if _is_product(value) for side in _operands(value))
    return frozenset(name for name in kernel.dynamic if kernel.op.arguments.get(name) in factors)


def _is_product(value: SSAValue) -> bool:
    is_mul = isinstance(op := value.owner, tw.ApplyOp) and op.primitive.data == "mul"
    return is_mul and all(constant_of(side) is None for side in _operands(value))


def _operands(value: SSAValue) -> tuple[SSAValue, ...]:
    return tuple(op.operands) if isinstance(op := value.owner, tw.ApplyOp | tw.RearrangeOp | tw.ReshapeOp) else ()


def sources(values: Iterable[SSAValue]) -> set[SSAValue]:
    """The values, and all that element-wise arithmetic makes them from."""
    found, pending = set(), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += _operands(value)
    return found
