"""The one written form that all `tw` operations share.

    %sum = tw.reduce(%x) axis=0 : f32 (%a: f32, %b: f32) { ... } loc("softmax.py":12:9)

After the name come the primitive or constant, the operands, the other properties, the result types and the regions,
each left out where there is none. Operand types are not repeated.
"""

from __future__ import annotations

import json
import math
from typing import Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    UnknownLoc,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer


class Syntax(IRDLOperation):
    def print(self, printer: Printer) -> None:
        properties = dict(self.properties)
        if isinstance(primitive := properties.pop("primitive", None), StringAttr):
            printer.print_string(f" {primitive.data}")
        if isinstance(constant := properties.pop("value", None), IntegerAttr | FloatAttr):
            printer.print_string(f" {_spell_number(constant.value.data)}")
        if self.operands:
            with printer.in_parens():
                printer.print_list(self.operands, printer.print_operand)
        for name, value in sorted(properties.items()):
            printer.print_string(f" {name}=")
            _print_property(printer, value)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            if region.block.args:
                printer.print_string(" ")
                _print_arguments(printer, region.block)
            _print_body(printer, region)
        _print_location(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        properties: dict[str, Attribute] = {}
        if "primitive" in definition.properties:
            properties["primitive"] = StringAttr(parser.parse_identifier())
        if "value" in definition.properties:
            properties["value"] = _parse_number(parser)
        operands = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_operand(parser))
        for name in sorted(definition.properties.keys() - properties.keys()):
            parser.parse_keyword(name)
            parser.parse_punctuation("=")
            properties[name] = _parse_property(parser)
        has_results = parser.parse_optional_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type) if has_results else []
        regions = [parser.parse_region(_parse_arguments(parser)) for _ in definition.regions]
        return cls.create(operands=operands or [], result_types=types, properties=properties, regions=regions)


class KernelSyntax(IRDLOperation):
    """`tw.kernel @name(%parameter: type, ...) { ... }`. Names that a value cannot bear are listed after `named`."""

    def print(self, printer: Printer) -> None:
        symbol, parameters, body = self.properties["sym_name"], self.properties["parameters"], self.regions[0]
        assert isinstance(symbol, StringAttr) and isinstance(parameters, ArrayAttr)
        names = [name.data for name in parameters]
        for name, argument in zip(names, body.block.args, strict=True):
            argument.name_hint = name if name.isascii() and SSAValue.is_valid_name(name) else None
        printer.print_string(" ")
        printer.print_symbol_name(symbol.data)
        if _print_arguments(printer, body.block) != names:
            printer.print_string(" named ")
            printer.print_attribute(parameters)
        _print_body(printer, body)
        _print_location(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        symbol, arguments = parser.parse_symbol_name(), _parse_arguments(parser)
        names: Attribute = ArrayAttr(StringAttr(argument.name.text[1:]) for argument in arguments)
        if parser.parse_optional_keyword("named"):
            names = parser.parse_attribute()
        body = parser.parse_region(arguments)
        return cls.create(properties={"sym_name": symbol, "parameters": names}, regions=[body])


def _parse_operand(parser: Parser) -> SSAValue:
    return parser.expect(parser._parse_optional_operand_without_type, "expected an operand")


def _spell_number(number: float) -> str:
    """Python's shortest exact spelling, with the decimal point that MLIR's lexer insists on."""
    text = repr(number)
    return text.replace("e", ".0e") if "." not in text else text


def _parse_number(parser: Parser) -> Attribute:
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    special = parser.parse_optional_keyword("inf") or parser.parse_optional_keyword("nan")
    number = float(special) if special else parser.parse_number()
    if isinstance(number, float):
        return FloatAttr(math.copysign(number, sign), f64)
    return _integer(parser, sign * number)


def _integer(parser: Parser, number: int) -> IntegerAttr:
    if not -(2**63) <= number < 2**63:
        parser.raise_error(f"{number} does not fit 64 bits")
    return IntegerAttr(number, i64)


def _print_property(printer: Printer, value: Attribute) -> None:
    if isinstance(value, DenseArrayBase):
        printer.print_string(json.dumps(value.get_values()))
    elif isinstance(value, IntegerAttr) and value.type != i1:
        printer.print_string(str(value.value.data))
    else:
        printer.print_attribute(value)


def _parse_property(parser: Parser) -> Attribute:
    def integer() -> IntegerAttr:
        return _integer(parser, parser.parse_integer(allow_boolean=False))

    if (text := parser.parse_optional_str_literal()) is not None:
        return StringAttr(text)
    if (flag := parser.parse_optional_boolean()) is not None:
        return BoolAttr.from_bool(flag)
    if (numbers := parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, integer)) is not None:
        return DenseArrayBase.from_list(i64, [number.value.data for number in numbers])
    return integer()


def _print_arguments(printer: Printer, block: Block) -> list[str]:
    names = []

    def print_argument(argument: SSAValue) -> None:
        names.append(printer.print_ssa_value(argument))
        printer.print_string(": ")
        printer.print_attribute(argument.type)

    with printer.in_parens():
        printer.print_list(block.args, print_argument)
    return names


def _parse_arguments(parser: Parser) -> list[Parser.Argument]:
    return parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument) or []


def _print_body(printer: Printer, region: Region) -> None:
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False, print_empty_block=False)


def _print_location(printer: Printer, op: Operation) -> None:
    if not printer.print_debuginfo and not isinstance(op.location, UnknownLoc):
        printer.print_string(" ")
        printer.print_attribute(op.location)
