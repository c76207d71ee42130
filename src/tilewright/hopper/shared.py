"""Local buffers as shared memory, and the copies that fill them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilewright.hopper.function import Function, leaves, refuse
from tilewright.hopper.primitives import TYPES
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.offsets import OffsetReader

_ATOMICS = {name: name for name in ("add", "min", "max", "and", "or", "xor")} | {"exchange": "xchg"}


def tensor_core_layout(shape: Sequence[int], dtype: DType) -> str:
    return f"gl.NVMMASharedLayout.get_default_for({list(shape)}, {TYPES[dtype]})"


def plain_layout(rank: int, swizzle: Sequence[int] = (1, 1, 1)) -> str:
    order = swizzle[3:] if len(swizzle[3:]) == rank else reversed(range(rank))
    return f"gl.SwizzledSharedLayout({', '.join(map(str, swizzle[:3]))}, {list(order)})"


@dataclass
class Shared:
    """A buffer that is reached a whole slot at a time has its slots' shape. Any other is flat, for gathers."""

    name: str
    dtype: DType
    slots: int
    shape: tuple[int, ...]
    layout: str
    is_flat: bool = False
    stage: str = ""
    """Inside a staged loop, the slot of this trip."""

    @staticmethod
    def of(alloc: tle.AllocOp, name: str, kernel: tw.KernelOp, reader: OffsetReader) -> Shared:
        if alloc.scope.data != "smem":
            refuse(alloc, "`tmem`, which only later GPUs have,", "use `tle.gpu.smem`")
        dtype, own = dtype_of(alloc.result), list(tle.accesses(kernel, alloc))
        for shape in (alloc.sizes, alloc.sizes[1:]):
            if shape and math.prod(shape).bit_count() == 1 and all(_is_slot(op, shape, reader) for op in own):
                swizzle = alloc.layout.get_values()
                is_open = not swizzle and len(shape) > 1 and dtype.numpy.itemsize <= 4
                layout = tensor_core_layout(shape, dtype) if is_open else plain_layout(len(shape), swizzle or (1, 1, 1))
                return Shared(name, dtype, alloc.size // math.prod(shape), shape, layout)
        # A scatter has no mask, so what is masked off goes to a spare element.
        spare = any(isinstance(op, tw.StoreOp) and not constant_of(op.mask) for op in own)
        return Shared(name, dtype, 1, (1 << (alloc.size + spare - 1).bit_length(),), plain_layout(1), is_flat=True)

    @property
    def suits_tensor_cores(self) -> bool:
        return "NVMMA" in self.layout

    def allocate(self, function: Function) -> None:
        shape, layout = [self.slots] * (self.slots > 1) + list(self.shape), function.module.layout(self.layout)
        function.line(f"{self.name} = gl.allocate_shared_memory({TYPES[self.dtype]}, {shape}, {layout})")

    def slot(self, number: str) -> str:
        return f"{self.name}.index({number})" if self.slots > 1 else self.name

    def view(self, function: Function, op: tle.Access, reader: OffsetReader) -> str:
        """The slot that an access reaches."""
        if self.stage or self.slots == 1:
            return self.slot(self.stage)
        offsets, size = reader[op.offsets], math.prod(self.shape)
        assert offsets is not None
        terms = [f"{function.get(value)} * {factor // size}" for value, factor in offsets.terms.items()]
        return self.slot(f"gl.to_tensor({' + '.join([*terms, str(offsets.pattern.min() // size)])}).to(gl.int32)")

    def access(self, function: Function, op: tle.Access, reader: OffsetReader) -> None:
        if self.is_flat:
            return self._access_elements(function, op)
        view, layout = self.view(function, op, reader), function.home(op.operands[3])
        text = f"{view}.load({function.module.layout(layout)})"
        if isinstance(op, tw.LoadOp):
            return function.define(op.result, masked(function, op, text, layout), layout)
        value = function.get(op.value, layout)
        value = value if constant_of(op.mask) else f"gl.where({function.get(op.mask, layout)}, {value}, {text})"
        return function.line(f"{view}.store({value})")

    def _access_elements(self, function: Function, op: tle.Access) -> None:
        shape = shape_of(op.offsets)
        layout, line = function.blocked(shape), (math.prod(shape),)
        offsets, mask, value = (
            function.let(function.reshape(function.get(each, layout), shape, line, TYPES[dtype_of(each)]))
            for each in op.operands[1:4]
        )
        places = function.let(f"gl.where({mask}, {offsets}.to(gl.int32), {self.shape[0] - 1})")
        if isinstance(op, tw.StoreOp):
            return function.line(f"{self.name}.scatter({value}, {places}, 0)")
        if isinstance(op, tw.LoadOp):
            found = f"gl.where({mask}, {self.name}.gather({places}, 0), {value})"
        elif name := _ATOMICS.get(op.primitive.data):
            found = f"{self.name}.atomic_scatter_{name}({value}, {places}, 0, {mask})"
        else:
            refuse(op, f"an atomic `{op.primitive.data}` on a local buffer", "use a signed type, or global memory")
        return function.define(op.result, function.reshape(function.let(found), line, shape, TYPES[self.dtype]), layout)


def masked(function: Function, load: tw.LoadOp, text: str, layout: str) -> str:
    if constant_of(load.mask):
        return text
    return f"gl.where({function.get(load.mask, layout)}, {text}, {function.get(load.other, layout)})"


def _is_slot(op: tle.Access, shape: tuple[int, ...], reader: OffsetReader) -> bool:
    if isinstance(op, tw.AtomicOp) or shape_of(op.offsets) != shape or not (offsets := reader[op.offsets]):
        return False
    size, first = math.prod(shape), int(offsets.pattern.min())
    is_aligned = all(factor % size == 0 for factor in (first, *offsets.terms.values()))
    return is_aligned and np.array_equal(offsets.pattern.ravel(), first + np.arange(size))


@dataclass(eq=False)
class Transfer:
    """An asynchronous copy from a tensor: by TMA if it has a descriptor, and otherwise by `cp.async`."""

    op: Operation
    """Where it stands in the kernel."""
    load: tw.LoadOp
    store: tw.StoreOp | None
    """None if the kernel takes the tile as a value."""
    buffer: Shared
    descriptor: str = ""
    barriers: str = ""

    @property
    def sources(self) -> list[SSAValue]:
        return leaves(self.op.operands if self.descriptor else [self.load.offsets, self.load.mask])

    def issue(self, function: Function, view: str, stage: str, when: str = "True") -> None:
        if self.descriptor:
            corner, barrier = ", ".join(map(function.get, self.op.operands)), f"{self.barriers}.index({stage})"
            size = math.prod(self.buffer.shape) * self.buffer.dtype.numpy.itemsize
            function.line(f"mbarrier.expect({barrier}, {size}, pred={when})")
            function.line(f"tma.async_load({self.descriptor}, [{corner}], {barrier}, {view}, pred={when})")
            return
        layout = function.blocked(self.buffer.shape)
        pointers = f"{function.get(self.load.buffer)} + {function.get(self.load.offsets, layout)}"
        function.line(f"async_copy.async_load({view}, {pointers}, {function.get(self.load.mask, layout)} & {when})")


def make_barriers(function: Function, count: int, arrivals: int = 1) -> str:
    name = function.let(f"gl.allocate_shared_memory(gl.int64, [{count}, 1], mbarrier.MBarrierLayout())", "barriers")
    for number in range(count):
        function.line(f"mbarrier.init({name}.index({number}), {arrivals})")
    function.line("fence_async_shared()")
    return name


def drop_barriers(function: Function, name: str, count: int) -> None:
    for number in range(count):
        function.line(f"mbarrier.invalidate({name}.index({number}))")
