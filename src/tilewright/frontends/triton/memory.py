"""Rules for TTIR's pointer arithmetic, descriptors and memory accesses."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton.pointers import Descriptor, Pointer, Value, number_of
from tilewright.frontends.triton.rules import translates
from tilewright.frontends.triton.shapes import sources
from tilewright.frontends.triton.ttir import Op, type_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

# Triton's enumerations RMWOp, DescriptorReduceKind and PaddingOption, which all count from 1.
_ATOMICS = dict(enumerate(("and", "or", "xor", "add", "add", "max", "min", "umax", "umin", "exchange"), start=1))
_DESCRIPTOR_ATOMICS = {1: "add", 2: "min", 3: "max", 6: "and", 7: "or", 8: "xor"}
_PAD_WITH_NAN = 2
_EXTREMA = ("max", "min", "umax", "umin")


def _targets(builder: Builder, pointer: Pointer, mask: SSAValue | None) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each buffer that a pointer may lie in, with the mask of the elements that do."""
    mask = mask or builder.constant(1, DType.BOOL, shape_of(pointer.offsets))
    for buffer in pointer.buffers:
        if pointer.which is None:
            yield buffer, mask
        else:
            yield buffer, builder.apply("and", mask, builder.apply("eq", pointer.which, number_of(buffer)))


def _reinterpret(builder: Builder, value: SSAValue, dtype: DType) -> SSAValue:
    """A pointer may be cast to another type of its width, and Triton reaches booleans as bytes."""
    return builder.cast(value, dtype, "ucast" if DType.BOOL in (dtype, dtype_of(value)) else "bitcast")


def _bits(value: SSAValue) -> int:
    return 8 * dtype_of(value).numpy.itemsize


def _as_integer(builder: Builder, value: SSAValue) -> SSAValue:
    return _reinterpret(builder, value, DType(f"i{_bits(value)}"))


def _within_element(builder: Builder, buffer: SSAValue, offsets: SSAValue, bits: int) -> tuple[SSAValue, SSAValue]:
    """The element that holds a narrower value, and the value's lowest bit there. Memory is little-endian."""
    ratio = _bits(buffer) // bits
    shift = builder.apply("mul", builder.apply("and", offsets, ratio - 1), bits)
    return builder.apply("shr", offsets, ratio.bit_length() - 1), builder.cast(shift, DType(f"i{_bits(buffer)}"))


def _pieces(builder: Builder, buffer: SSAValue, offsets: SSAValue, bits: int) -> Iterator[tuple[SSAValue, int]]:
    """The elements that make up a wider value, each with its lowest bit in that value."""
    first = builder.apply("mul", offsets, bits // _bits(buffer))
    for place, shift in enumerate(range(0, bits, _bits(buffer))):
        yield builder.apply("add", first, place), shift


def _load_bits(builder: Builder, buffer: SSAValue, offsets: SSAValue, mask: SSAValue, bits: int) -> SSAValue:
    """Load integers of another width than the buffer's."""

    def load(places: SSAValue) -> SSAValue:
        zero = builder.constant(0, dtype_of(buffer), shape_of(offsets))
        return _as_integer(builder, builder.insert(tw.LoadOp(buffer, places, mask, zero)).result)

    dtype = DType(f"i{bits}")
    if bits < _bits(buffer):
        places, within = _within_element(builder, buffer, offsets, bits)
        return builder.cast(builder.apply("shr", load(places), within), dtype)
    value = builder.constant(0, dtype, shape_of(offsets))
    for places, shift in _pieces(builder, buffer, offsets, bits):
        value = builder.apply("or", value, builder.apply("shl", builder.cast(load(places), dtype, "ucast"), shift))
    return value


def _store_bits(builder: Builder, buffer: SSAValue, offsets: SSAValue, mask: SSAValue, value: SSAValue) -> None:
    """Store values of another width than the buffer's. Neighbours may share an element, so narrow ones use atomics."""
    value, stored = _as_integer(builder, value), DType(f"i{_bits(buffer)}")
    if _bits(value) > _bits(buffer):
        for places, shift in _pieces(builder, buffer, offsets, _bits(value)):
            piece = builder.cast(builder.apply("shr", value, shift), stored)
            builder.insert(tw.StoreOp(buffer, places, mask, _reinterpret(builder, piece, dtype_of(buffer))))
        return
    if dtype_of(buffer).is_float:
        hint = "pass the tensor viewed as that type, with `tensor.view(dtype)`"
        raise Refusal(f"storing {_bits(value)}-bit values into a tensor of {dtype_of(buffer)}", hint)
    places, within = _within_element(builder, buffer, offsets, _bits(value))
    others = builder.apply("xor", builder.apply("shl", 2 ** _bits(value) - 1, within), -1)
    builder.insert(tw.AtomicOp("and", buffer, places, mask, others))
    builder.insert(
        tw.AtomicOp("or", buffer, places, mask, builder.apply("shl", builder.cast(value, stored, "ucast"), within))
    )


@translates("tt.addptr")
def _advance(builder: Builder, op: Op, pointer: Pointer, distance: SSAValue) -> Value:
    return replace(pointer, offsets=builder.apply("add", pointer.offsets, builder.cast(distance, DType.I64)))


@translates("tt.load")
def _load(
    builder: Builder, op: Op, pointer: Pointer, mask: SSAValue | None = None, other: SSAValue | None = None
) -> Value:
    result = type_of(op.results[0])
    if result.is_pointer:
        raise Refusal("loading a pointer from memory", "pass each tensor as an argument, or in a tuple")
    value = other or builder.constant(0, result.dtype, result.shape)
    for buffer, where in _targets(builder, pointer, mask):
        if _bits(buffer) != _bits(value):
            loaded = _reinterpret(
                builder, _load_bits(builder, buffer, pointer.offsets, where, _bits(value)), result.dtype
            )
            value = builder.apply("select", where, loaded, value)
            continue
        load = tw.LoadOp(buffer, pointer.offsets, where, _reinterpret(builder, value, dtype_of(buffer)))
        value = _reinterpret(builder, builder.insert(load).result, result.dtype)
    return value


@translates("tt.store")
def _store(builder: Builder, op: Op, pointer: Pointer, value: Value, mask: SSAValue | None = None) -> None:
    if not isinstance(value, SSAValue):
        raise Refusal("storing a pointer to memory", "store its offset from the start of the tensor")
    for buffer, where in _targets(builder, pointer, mask):
        if _bits(buffer) != _bits(value):
            _store_bits(builder, buffer, pointer.offsets, where, value)
            continue
        builder.insert(tw.StoreOp(buffer, pointer.offsets, where, _reinterpret(builder, value, dtype_of(buffer))))


def _extremum_of_floats(builder: Builder, primitive: str, bits: SSAValue, mask: SSAValue) -> str:
    """The float atomic that does what an integer one does to floats' bits, whose order is reversed below zero.

    Triton spells a float's atomic maximum as a `max` where the sign bit is clear and a `umin` where it is set, and the
    minimum likewise. A kernel's own such atomic must keep to values that are not negative.
    """
    steps = (op for value in sources([mask]) if isinstance(op := value.owner, tw.ApplyOp))
    by_sign = any(op.primitive.data == "ushr" and op.inputs[0] is bits for op in steps)
    if primitive.startswith("u") and (by_sign or (constant_of(bits) or 0) < 0):
        return "max" if primitive == "umin" else "min"
    if not by_sign:
        text = "an integer atomic on a tensor of floats has no negative value (else pass the tensor viewed as integers)"
        holds = builder.apply("ge", bits, 0)
        builder.require(holds if constant_of(holds) else builder.apply("select", mask, holds, 1), text)
    return primitive.removeprefix("u")


def _update(builder: Builder, primitive: str, pointer: Pointer, mask: SSAValue | None, *values: SSAValue) -> Value:
    result, dtype = None, dtype_of(values[0])
    for buffer, where in _targets(builder, pointer, mask):
        stored, name = dtype_of(buffer), primitive
        if stored != dtype and (_bits(buffer) != _bits(values[0]) or "exchange" not in primitive):
            if _bits(buffer) != _bits(values[0]) or not stored.is_float or primitive not in _EXTREMA:
                raise Refusal(f"an atomic {primitive} of {dtype} on a tensor of {stored}", f"pass a tensor of {dtype}")
            name = _extremum_of_floats(builder, primitive, values[0], where)
        operands = [_reinterpret(builder, value, stored) for value in values]
        atomic = builder.insert(tw.AtomicOp(name, buffer, pointer.offsets, where, *operands))
        old = _reinterpret(builder, atomic.result, dtype)
        result = old if result is None else builder.apply("select", where, old, result)
    return result or values[0]


@translates("tt.atomic_rmw")
def _atomic(builder: Builder, op: Op, pointer: Pointer, value: SSAValue, mask: SSAValue | None = None) -> Value:
    return _update(builder, _ATOMICS[op.attributes["atomic_rmw_op"]], pointer, mask, value)


@translates("tt.atomic_cas")
def _compare_exchange(builder: Builder, op: Op, pointer: Pointer, expected: SSAValue, value: SSAValue) -> Value:
    return _update(builder, "compare_exchange", pointer, None, value, expected)


def describe(builder: Builder, base: Pointer, extents: Sequence[SSAValue], *, pads_with_nan: bool) -> Descriptor:
    """A descriptor from its shape followed by its strides."""
    wide, rank = tuple(builder.cast(extent, DType.I64) for extent in extents), len(extents) // 2
    return Descriptor(base, wide[:rank], wide[rank:], pads_with_nan)


@translates("tt.make_tensor_descriptor")
def _make_descriptor(builder: Builder, op: Op, base: Pointer, *extents: SSAValue) -> Value:
    return describe(builder, base, extents, pads_with_nan=op.attributes.get("padding") == _PAD_WITH_NAN)


def _block(
    builder: Builder, descriptor: Descriptor, corner: Sequence[SSAValue], shape: Sequence[int]
) -> tuple[Pointer, SSAValue]:
    """The pointers to a block, and which lie inside the tensor. A gather gives a vector of rows as its corner."""
    pointer = descriptor.base.map(lambda part: builder.splat(part, shape))
    offsets, mask = pointer.offsets, builder.constant(1, DType.BOOL, shape)
    for dim, (first, size, stride) in enumerate(zip(corner, descriptor.shape, descriptor.strides, strict=True)):
        line, index = [shape[dim]], builder.cast(first, DType.I64)
        if not shape_of(first):
            index = builder.apply("add", builder.splat(index, line), builder.cast(builder.iota(line), DType.I64))
        below = builder.apply("lt", index, builder.splat(size, line))
        inside = builder.apply("and", builder.apply("ge", index, 0), below)
        distance = builder.apply("mul", index, builder.splat(stride, line))
        offsets = builder.apply("add", offsets, builder.rearrange(distance, [dim], shape))
        mask = builder.apply("and", mask, builder.rearrange(inside, [dim], shape))
    return replace(pointer, offsets=offsets), mask


@translates("tt.descriptor_load", "tt.descriptor_gather")
def _load_block(builder: Builder, op: Op, descriptor: Descriptor, *corner: SSAValue) -> Value:
    result = type_of(op.results[0])
    padding = builder.constant(math.nan if descriptor.pads_with_nan else 0, result.dtype, result.shape)
    return _load(builder, op, *_block(builder, descriptor, corner, result.shape), padding)


@translates("tt.descriptor_store", "tt.descriptor_scatter")
def _store_block(builder: Builder, op: Op, descriptor: Descriptor, *operands: SSAValue) -> None:
    value, *corner = (operands[-1], *operands[:-1]) if op.name == "tt.descriptor_scatter" else operands
    pointer, mask = _block(builder, descriptor, corner, shape_of(value))
    _store(builder, op, pointer, value, mask)


@translates("tt.descriptor_reduce")
def _update_block(builder: Builder, op: Op, descriptor: Descriptor, value: SSAValue, *corner: SSAValue) -> None:
    primitive = _DESCRIPTOR_ATOMICS[op.attributes["kind"]]
    if primitive in ("min", "max") and "ui" in op.operands[0].type:
        primitive = f"u{primitive}"
    _update(builder, primitive, *_block(builder, descriptor, corner, shape_of(value)), value)
