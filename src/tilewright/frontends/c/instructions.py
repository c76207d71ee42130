"""Translates the instructions of a block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from tilewright.diagnostics import Location, UnsupportedError
from tilewright.frontends.c import library
from tilewright.frontends.c.access import Accessor, Pointer, Value
from tilewright.frontends.c.code import POINTER, Instruction, Operand
from tilewright.frontends.c.folding import unextended
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of, location_attribute
from tilewright.ir.dtypes import DType

BINARY = {name: name for name in ("add", "sub", "mul", "udiv", "urem", "and", "or", "xor", "shl")}
BINARY |= {f"f{name}": name for name in ("add", "sub", "mul", "div", "rem")}
BINARY |= {"sdiv": "div", "srem": "rem", "ashr": "shr", "lshr": "ushr"}
CASTS = dict.fromkeys(("trunc", "sext", "fptrunc", "fpext", "fptosi", "sitofp"), "cast")
CASTS |= {"zext": "ucast", "uitofp": "ucast", "fptoui": "cast_to_unsigned", "bitcast": "bitcast"}
_SIGNED = ("sext", "sitofp", "sdiv", "srem", "ashr")
_ORDERED_OPPOSITES = {"ueq": "one", "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt", "uno": "ord"}

Variables = dict[str, Value]


@dataclass
class Translator(Accessor):
    def read(self, operand: Operand, variables: Variables) -> Value:
        """Whatever is undefined reads as zero."""
        if operand.name in variables:
            return variables[operand.name]
        if operand.type is POINTER:
            return Pointer(None, (), 0, self.builder.truth(True))
        return self.builder.constant(0 if operand.number is None else operand.number, operand.type.dtype)

    def run(self, instructions: Sequence[Instruction], variables: Variables) -> None:
        for each in instructions:
            self.builder.location = location_attribute(each.location)
            operands = [self.read(operand, variables) for operand in each.operands]
            numbers = [operand for operand in operands if isinstance(operand, SSAValue)]
            if len(numbers) == len(operands) and each.type is not POINTER:
                result: Value | None = self._compute(each, self._extended(each, numbers))
            else:
                result = self._use_pointers(each, operands)
            if each.result and result is not None:
                variables[each.result] = result

    def _extended(self, each: Instruction, operands: list[SSAValue]) -> list[SSAValue]:
        """Fill the bits above each integer of an odd width as the instruction reads it."""
        signed = each.opcode in _SIGNED or (each.opcode == "icmp" and each.detail[0] == "s")
        for place, kind in enumerate(operand.type for operand in each.operands):
            if kind.odd_bits:
                spare = 8 * kind.size - kind.odd_bits
                operands[place] = self.builder.apply(
                    "shr" if signed else "ushr", self.builder.apply("shl", operands[place], spare), spare
                )
        return operands

    def _use_pointers(self, each: Instruction, operands: list[Value]) -> Value | None:
        build, reach = self.builder, self.layout.reach(Operand(POINTER, each.result))
        if each.opcode not in ("copy", "select") and not (each.opcode == "icmp" and each.detail in ("eq", "ne")):
            for operand in operands[each.opcode == "store" :]:
                if isinstance(operand, Pointer):
                    self.require_tracked(operand)
        match each.opcode, operands:
            case "alloca", _:
                return self.join(build.constant(0, DType.I32), build.truth(False), reach)
            case "copy" | "ptrtoint", [pointer]:
                return pointer
            case "offset", [Pointer() as pointer, *indices]:
                for index, stride in zip(indices, each.strides, strict=True):
                    if isinstance(index, Pointer):
                        break
                    pointer = pointer.moved(build.cast(index, DType.I32), stride)
                else:
                    return pointer
            case "load", [Pointer() as pointer]:
                value = self.load(pointer, each.type)
                return self.decode(value, reach) if each.type is POINTER else value
            case "store", [value, Pointer() as pointer] if isinstance(value, SSAValue) or each.type is POINTER:
                self.store(pointer, each.type, self.encode(value) if isinstance(value, Pointer) else value)
                return None
            case "memcpy" | "memmove" | "memset", [_, _, SSAValue()]:
                self.transfer(each, operands)
                return None
            case "select", [SSAValue() as condition, Pointer() as then, Pointer() as otherwise] if each.type is POINTER:
                pairs = zip(self.split(then, reach), self.split(otherwise, reach), strict=True)
                index, null = (build.apply("select", condition, *pair) for pair in pairs)
                return self.join(index, null, reach)
            case "icmp", [Pointer() as left, Pointer() as right]:
                return self.compare(each.detail.removeprefix("s"), left, right)
            case "sub", [Pointer() as left, Pointer() as right]:
                a, b, unit = self.indices(left, replace(right, space=left.space))
                return build.apply("mul", build.cast(build.apply("sub", a, b), each.type.dtype), unit)
        raise address_as_number(each.location)

    def _compute(self, each: Instruction, operands: list[SSAValue]) -> SSAValue | None:
        build, opcode, dtype = self.builder, each.opcode, each.type.dtype
        if opcode in CASTS:
            return self._convert(opcode, operands[0], dtype)
        match opcode:
            case "sdiv" if each.detail == "exact" and (divisor := int(constant_of(operands[1]) or 0)) > 0:
                return build.divide_exactly(operands[0], divisor)
            case "add" | "sub" if dtype is DType.BOOL:
                return build.apply("xor", *operands)
            case "icmp":
                return build.apply(each.detail.removeprefix("s"), *operands)
            case "fcmp":
                return self._compare_floats(each.detail, *operands)
            case "select":
                return build.apply(opcode, *operands)
            case "fneg":
                return build.apply("neg", *operands)
            case "copy":
                return operands[0]
            case "call":
                return library.call(build, each.detail, operands, dtype)
            case "assert":
                self.require(operands[0], each.detail)
                return None
        return build.apply(BINARY[opcode], *operands)

    def _convert(self, opcode: str, value: SSAValue, dtype: DType) -> SSAValue:
        build = self.builder
        if dtype is DType.BOOL:
            source = unextended(value)[1]
            return source if dtype_of(source) is DType.BOOL else build.apply("ne", build.apply("and", value, 1), 0)
        if dtype_of(value) is DType.BOOL and opcode in ("sext", "sitofp"):
            return build.apply("sub", 0, build.cast(value, dtype, "ucast"))
        return build.cast(value, dtype, CASTS[opcode])

    def _compare_floats(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        build = self.builder
        match predicate:
            case "true" | "false":
                return build.truth(predicate == "true")
            case "one":
                return build.apply("or", build.apply("lt", left, right), build.apply("gt", left, right))
            case "ord":
                return build.apply("and", build.apply("eq", left, left), build.apply("eq", right, right))
            case _ if predicate in _ORDERED_OPPOSITES:
                return build.negate(self._compare_floats(_ORDERED_OPPOSITES[predicate], left, right))
        return build.apply(predicate[1:], left, right)


def address_as_number(location: Location) -> UnsupportedError:
    return UnsupportedError(
        "a pointer is used as a number, but the accelerator's addresses are not the host's",
        location,
        hint="subtract two pointers, or work with indices",
    )
