"""Pointers as offsets into spaces, and the loads and stores through them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Region, SSAValue

from tilewright.frontends.c.code import POINTER, Instruction, Type, integer
from tilewright.frontends.c.folding import Folder
from tilewright.frontends.c.layout import Layout, Reach
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dtypes import DType


@dataclass(frozen=True, slots=True)
class Pointer:
    """A byte offset into a space, kept as a sum of 32-bit terms so that dividing it into elements costs nothing."""

    space: int | None
    terms: tuple[tuple[SSAValue, int], ...]
    constant: int
    null: SSAValue

    def moved(self, index: SSAValue, stride: int) -> Pointer:
        if (number := constant_of(index)) is not None:
            return replace(self, constant=self.constant + int(number) * stride)
        return replace(self, terms=(*self.terms, (index, stride)))


Value = SSAValue | Pointer


@dataclass
class Accessor:
    builder: Folder
    layout: Layout
    buffers: dict[str, SSAValue]

    def index(self, pointer: Pointer, unit: int, origin: int = 0) -> SSAValue:
        """How many units a pointer lies after an origin."""
        if pointer.space is None or not unit:
            return self.builder.constant(0, DType.I32)
        assert not any(number % unit for number in (pointer.constant - origin, *(n for _, n in pointer.terms)))
        terms = [(value, stride // unit) for value, stride in pointer.terms]
        return self.builder.total(terms, (pointer.constant - origin) // unit)

    def split(self, pointer: Pointer, reach: Reach) -> list[SSAValue]:
        """A pointer as two scalars, which branches and loops can carry."""
        return [self.index(pointer, self.layout.step(reach), reach.offsets.first), pointer.null]

    def join(self, index: SSAValue, null: SSAValue, reach: Reach) -> Pointer:
        if reach.space is None or not reach.nullable:
            null = self.builder.truth(reach.space is None)
        start = Pointer(reach.space, (), reach.offsets.first, null)
        return start.moved(index, step) if (step := self.layout.step(reach)) else start

    def indices(self, left: Pointer, right: Pointer) -> tuple[SSAValue, SSAValue, int]:
        """Two pointers into one space in the largest unit that counts both, and that unit."""
        unit = math.gcd(left.constant - right.constant, *(stride for _, stride in left.terms + right.terms)) or 1
        return self.index(left, unit, left.constant % unit), self.index(right, unit, left.constant % unit), unit

    def compare(self, primitive: str, left: Pointer, right: Pointer) -> SSAValue:
        build = self.builder
        if left.space is None or left.space != right.space:
            a, b = (build.constant(-1 if each.space is None else each.space, DType.I32) for each in (left, right))
        else:
            a, b, _ = self.indices(left, right)
        if primitive not in ("eq", "ne"):
            return build.apply(primitive.removeprefix("u"), a, b)
        one_null, same = build.apply("or", left.null, right.null), build.apply("eq", a, b)
        equal = build.apply("select", one_null, build.apply("and", left.null, right.null), same)
        return equal if primitive == "eq" else build.negate(equal)

    def require(self, condition: SSAValue, text: str) -> None:
        if constant_of(condition) != 1:
            self.builder.insert(tw.AssertOp.create(operands=[condition], properties={"text": StringAttr(text)}))

    def require_tracked(self, pointer: Pointer) -> None:
        """A table may hold any address in slots that the function never uses, so only the run can tell."""
        if pointer.space is not None and (fence := self.layout.spaces[pointer.space].fence) is not None:
            is_tracked = self.builder.apply("lt", self.index(pointer, 1), fence)
            text = "this pointer does not point into a local, a global or a live block of the heap"
            self.require(self.builder.apply("or", pointer.null, is_tracked), text)

    def _lane(self, pointer: Pointer, kind: Type) -> tuple[SSAValue, Type] | None:
        if pointer.space is None:
            self.require(self.builder.truth(False), "a null pointer is dereferenced")
            return None
        space = self.layout.spaces[pointer.space]
        lane = kind if kind is POINTER else space.grain or kind
        return self.buffers[space.lanes[lane]], lane

    def load(self, pointer: Pointer, kind: Type) -> SSAValue:
        """A number, or a pointer's code."""
        build, dtype = self.builder, DType.I32 if kind is POINTER else kind.dtype
        if (found := self._lane(pointer, kind)) is None:
            return build.constant(0, dtype)
        buffer, lane = found
        first, zero = self.index(pointer, lane.size), build.constant(0, tw.dtype_of(buffer))
        places = (build.apply("add", first, place) for place in range(kind.size // lane.size))
        parts = [build.insert(tw.LoadOp(buffer, place, build.truth(True), zero)).result for place in places]
        if lane == kind:
            return parts[0]
        bits = build.constant(0, integer(kind.size).dtype)
        for place, part in enumerate(parts):
            wide = build.cast(part, tw.dtype_of(bits), "ucast")
            bits = build.apply("or", bits, build.apply("shl", wide, 8 * lane.size * place))
        return build.cast(bits, dtype, "bitcast")

    def store(self, pointer: Pointer, kind: Type, value: SSAValue) -> None:
        if (found := self._lane(pointer, kind)) is None:
            return
        build, (buffer, lane) = self.builder, found
        first, parts = self.index(pointer, lane.size), [value]
        if lane != kind:
            bits = build.cast(value, integer(kind.size).dtype, "bitcast")
            parts = [build.cast(build.apply("ushr", bits, 8 * at), lane.dtype) for at in range(0, kind.size, lane.size)]
        for place, part in enumerate(parts):
            build.insert(tw.StoreOp(buffer, build.apply("add", first, place), build.truth(True), part))

    def encode(self, pointer: Pointer) -> SSAValue:
        if pointer.space is None:
            return self.builder.constant(0, DType.I32)
        space = self.layout.spaces[pointer.space]
        code = self.index(pointer, space.unit, -space.first_code * space.unit)
        return self.builder.apply("select", pointer.null, 0, code)

    def decode(self, code: SSAValue, reach: Reach) -> Pointer:
        null = self.builder.apply("eq", code, 0)
        if reach.space is None or not reach.offsets.period:
            return self.join(code, null, reach)
        space = self.layout.spaces[reach.space]
        null = null if reach.nullable else self.builder.truth(False)
        return Pointer(reach.space, ((code, space.unit),), -space.first_code * space.unit, null)

    def transfer(self, instruction: Instruction, operands: Sequence[Value]) -> None:
        """`memcpy`, `memmove` or `memset`, as a loop over elements."""
        build, kind = self.builder, self.layout.elements[instruction]
        target, source, length = operands
        assert isinstance(target, Pointer) and isinstance(length, SSAValue)
        count = build.divide_exactly(build.cast(length, DType.I32), kind.size)
        if isinstance(source, SSAValue):
            byte = build.cast(build.cast(source, DType.I8), integer(kind.size).dtype, "ucast")
            bits = build.apply("mul", byte, int.from_bytes(b"\1" * kind.size))
            source = (
                build.constant(0, kind.dtype) if constant_of(bits) == 0 else build.cast(bits, kind.dtype, "bitcast")
            )
        body = Block(arg_types=[count.type])
        with build.inside(body):
            place: SSAValue = body.args[0]
            if isinstance(source, Pointer):
                if instruction.opcode == "memmove":
                    downwards = (
                        self.compare("gt", target, source) if target.space == source.space else build.truth(False)
                    )
                    place = build.apply("select", downwards, build.total([(count, 1), (place, -1)], -1), place)
                source = self.load(source.moved(place, kind.size), kind)
            self.store(target.moved(place, kind.size), kind, source)
            build.insert(tw.YieldOp())
        build.insert(tw.ForOp(build.constant(0, DType.I32), count, build.constant(1, DType.I32), [], Region(body)))
