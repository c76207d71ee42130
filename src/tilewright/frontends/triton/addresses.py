"""Tensors that a kernel reaches by address, as a grouped GEMM does through a table of `data_ptr()`s.

Each tensor whose address the script took, and then passed to the launch, becomes three more parameters: its buffer and
the bounds of its addresses. A pointer made from an integer is then a choice among those buffers, or among
those that its own table lists.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from tilewright.frontends.patching import Patches
from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton.arguments import HostTensor, Leaf, as_tensor
from tilewright.frontends.triton.pointers import Pointer
from tilewright.frontends.triton.ttir import Op, type_of
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import LoadOp
from tilewright.ir.dtypes import BY_NUMPY_NAME, Array, DType

_TYPES = BY_NUMPY_NAME | {f"uint{bits}": DType(f"i{bits}") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Addressed:
    dtype: DType
    tables: frozenset[int] = frozenset()
    """The places of the parameters that hold its address, unless the kernel may move addresses about."""


def watch_addresses(patches: Patches, torch: Any, exposed: MutableMapping[int, Any]) -> None:
    address_of = torch.Tensor.data_ptr

    def data_ptr(tensor: Any) -> Any:
        # A view is often gone as soon as its address is read, but the tensor behind it lives on.
        owner = tensor if tensor._base is None else tensor._base
        exposed[id(owner)] = owner
        return address_of(tensor)

    patches.set(torch.Tensor, "data_ptr", data_ptr)


def addressed_tensors(leaves: Sequence[Leaf], exposed: Iterable[Any]) -> Iterator[tuple[Addressed, Array]]:
    """The tensors, among those whose address was taken, into which some 64-bit argument points."""
    tables = {
        place: as_tensor(value, DType.I64) if kind[0] == "*" else np.array(value % 2**63)
        for place, (_, kind, value) in enumerate(leaves)
        if kind.removeprefix("*") in ("i64", "u64")
    }
    known = {place: table for place, table in tables.items() if isinstance(table, np.ndarray)}
    for tensor in exposed:
        dtype = _TYPES.get(str(tensor.dtype).removeprefix("torch."))
        if dtype is not None and isinstance(array := as_tensor(tensor, dtype), np.ndarray):
            low, high = np.lib.array_utils.byte_bounds(array)
            if places := frozenset(place for place, table in known.items() if ((low <= table) & (table < high)).any()):
                yield Addressed(dtype, places), array


def hidden_leaves(place: int, array: Array) -> list[Leaf]:
    low, high = np.lib.array_utils.byte_bounds(array)
    name = f"addressed.{place}"
    return [(name, "*", HostTensor(array)), (f"{name}.low", "i64", low), (f"{name}.high", "i64", high)]


def pointer_at(
    builder: Builder, op: Op, address: SSAValue, hidden: Sequence[BlockArgument], tensors: Sequence[Addressed]
) -> Pointer:
    """An address inside none of the tensors becomes an offset outside the first."""
    result = type_of(op.results[0])
    alike = [place for place, tensor in enumerate(tensors) if tensor.dtype == result.dtype]
    table = getattr(load.buffer, "index", None) if isinstance(load := address.owner, LoadOp) else None
    listed = [place for place in alike if table in tensors[place].tables]
    triples = [hidden[3 * place : 3 * place + 3] for place in listed or alike]
    if not triples:
        raise Refusal(
            f"making a pointer from an integer that is not the `data_ptr()` of a torch tensor of {result.dtype}",
            "pass each tensor as an argument, or in a tuple",
        )
    first, first_low, _ = triples[0]
    which, base = builder.constant(first.index, DType.I32, result.shape), builder.splat(first_low, result.shape)
    for buffer, *bounds in triples[1:]:
        low, high = (builder.splat(bound, result.shape) for bound in bounds)
        inside = builder.apply("and", builder.apply("le", low, address), builder.apply("lt", address, high))
        which, base = builder.apply("select", inside, buffer.index, which), builder.apply("select", inside, low, base)
    offsets = builder.apply("div", builder.apply("sub", address, base), result.dtype.numpy.itemsize)
    return Pointer(tuple(triple[0] for triple in triples), offsets, which if len(triples) > 1 else None)
