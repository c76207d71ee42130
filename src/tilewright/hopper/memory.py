"""Decides what the kernel keeps in shared memory, which of its loads are asynchronous, and which run trips ahead."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tilewright.hopper.function import Module
from tilewright.hopper.shared import Shared, Transfer, plain_layout, tensor_core_layout
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.launch import Launch
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.offsets import OffsetReader

_WIDEST_BOX = 256
"""Elements along one dimension of a TMA copy."""


@dataclass(frozen=True)
class Descriptor:
    """A tensor map that the launcher makes."""

    name: str
    parameter: str
    buffer: Shared
    shape: list[int]
    strides: list[int]
    padding: str


class MemoryPlan:
    def __init__(self, launch: Launch, kernel: tw.KernelOp, module: Module, narrow_copies: bool) -> None:
        """`narrow_copies` lets `cp.async` move elements of under four bytes, which it can only in aligned runs."""
        self._launch, self._kernel, self._module, self._narrow_copies = launch, kernel, module, narrow_copies
        self._names = {value: name for name, value in kernel.arguments.items()}
        self.reader = OffsetReader()
        allocs = [op for op in kernel.walk() if isinstance(op, tle.AllocOp)]
        self.buffers: dict[SSAValue, Shared] = {
            op.result: Shared.of(op, module.name("shared"), kernel, self.reader) for op in allocs
        }
        """By local buffer, or by the loaded tile that passes through it."""
        self.descriptors: dict[Operation, Descriptor] = {}
        self.transfers = {transfer.op: transfer for transfer in self._transfers()}
        self.staged = {
            loop: found
            for op in kernel.walk()
            if isinstance(op, tle.StagesOp) and isinstance(loop := op.parent_op(), tw.ForOp)
            if (found := self._stage(loop, op.count.value.data))
        }

    def memory_of(self, buffer: SSAValue) -> str | None:
        """The name of a parameter's memory, if the kernel writes it."""
        written = (m for m in self._launch.memories if m.written)
        return next((m.name for m in written for view in m.views if view.parameter == self._names.get(buffer)), None)

    def _transfers(self) -> Iterator[Transfer]:
        for op in self._kernel.walk():
            if isinstance(op, tle.BlockCopyOp):
                yield from self._block_copy(op)
            if not isinstance(op, tw.LoadOp) or op.buffer not in self._names or op.parent_op() in self.descriptors:
                continue
            shape, dtype = shape_of(op.result), dtype_of(op.result)
            if not shape or self.memory_of(op.buffer) or (dtype.numpy.itemsize < 4 and not self._narrow_copies):
                continue
            users = [use.operation for use in op.result.uses]
            if len(users) == 1 and isinstance(store := users[0], tw.StoreOp) and self._fills(op, store):
                yield Transfer(store, op, store, self.buffers[store.buffer])
            elif any(isinstance(user, tle.AsyncOp) for user in users) and dtype.numpy.kind != "b":
                is_operand = len(shape) == 2 and any(isinstance(user, tw.DotOp) for user in users)
                layout = tensor_core_layout(shape, dtype) if is_operand else plain_layout(len(shape))
                self.buffers[op.result] = Shared(self._module.name("shared"), dtype, 1, shape, layout)
                yield Transfer(op, op, None, self.buffers[op.result])

    def _fills(self, load: tw.LoadOp, store: tw.StoreOp) -> bool:
        """An asynchronous copy writes the whole slot, with zeros where it is masked."""
        is_whole = store.buffer in self.buffers and not self.buffers[store.buffer].is_flat and constant_of(store.mask)
        return bool(
            is_whole and store.value is load.result and (constant_of(load.mask) or constant_of(load.other) == 0)
        )

    def _block_copy(self, op: tle.BlockCopyOp) -> Iterator[Transfer]:
        """TMA takes a descriptor that the host made, and a buffer in the tensor cores' layout."""
        match [inner for inner in op.walk() if isinstance(inner, tle.Access)]:
            case [tw.LoadOp() as load, tw.StoreOp() as store]:
                local, tensor = (load, store) if load.buffer in self.buffers else (store, load)
            case _:
                return
        buffer, name, scalars = self.buffers[local.buffer], self._names[tensor.buffer], self._launch.scalars
        if f"{name}.shape.0" not in scalars or not buffer.suits_tensor_cores or max(buffer.shape) > _WIDEST_BOX:
            return
        if tensor is load and self.memory_of(load.buffer):
            return
        shape, strides = ([int(scalars[f"{name}.{k}.{d}"]) for d in range(len(op.corner))] for k in ("shape", "stride"))
        padding = "nan" if math.isnan(constant_of(load.other) or 0) else "zero"
        self.descriptors[op] = Descriptor(self._module.name("map"), name, buffer, shape, strides, padding)
        if tensor is load:
            yield Transfer(op, load, store, buffer, self.descriptors[op].name)

    def _stage(self, loop: tw.ForOp, count: int) -> list[Transfer]:
        """A copy can run ahead if its address needs only the counter, and its buffer lives for one trip."""
        found = []
        for transfer in (self.transfers[op] for op in loop.body.block.ops if op in self.transfers and count > 1):
            is_known = all(v is loop.body.block.args[0] or not loop.is_ancestor(v.owner) for v in transfer.sources)
            if is_known and transfer.buffer.slots == 1 and self._lives_for_one_trip(loop, transfer.store):
                transfer.buffer.slots = count
                found.append(transfer)
        return found

    def _lives_for_one_trip(self, loop: tw.ForOp, store: tw.StoreOp | None) -> bool:
        if store is None:
            return True
        assert isinstance(store.buffer.owner, tle.AllocOp)
        first, *rest = tle.accesses(self._kernel, store.buffer.owner)
        return first is store and all(isinstance(op, tw.LoadOp) and loop.is_ancestor(op) for op in rest)
