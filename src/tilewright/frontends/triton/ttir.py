"""Reads generically printed TTIR with xDSL, which knows none of its dialects: operations go by name."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import triton
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.dialect import source_location
from tilewright.ir.dtypes import DType
from tilewright.ir.text import TextParser

_LIBRARY = os.path.dirname(triton.__file__) + os.sep
_ALIAS = re.compile(r"^#loc\d* = .*\n?", re.MULTILINE)
_CONSTANT = re.compile(r'("arith\.constant"\(\) <\{value = )(?:dense<)?([-+.\w]+)[^}]*')
_TYPE = re.compile(r"(?:!tt\.tensordesc<)?(?:tensor<)?((?:\d+x)*)(!tt\.ptr<)?(?:[su](?=i))?(\w+)")


class Refusal(Exception):
    """A construct with no counterpart in kernel IR. The translator adds the source line."""

    def __init__(self, construct: str, hint: str) -> None:
        super().__init__(construct)
        self.construct, self.hint = construct, hint

    def at(self, location: Attribute) -> UnsupportedError:
        return UnsupportedError(f"{self.construct} is not supported", source_location(location), hint=self.hint)


@dataclass(frozen=True, slots=True)
class Type:
    """For a pointer or a descriptor, `dtype` is what it points to."""

    dtype: DType
    shape: tuple[int, ...]
    is_pointer: bool
    is_descriptor: bool


def parse_functions(text: str) -> dict[str, Operation]:
    """A module's functions by name, the kernel first."""
    # xDSL wants aliases before their uses, and would spell out a constant tile element by element.
    text = "".join(_ALIAS.findall(text)) + "\n" + _CONSTANT.sub(r'\1"\2"', _ALIAS.sub("", text))
    context = Context(allow_unregistered=True)
    context.load_dialect(builtin.Builtin)
    functions = TextParser(context, text).parse_module().ops
    ordered = sorted(functions, key=lambda function: attribute(function, "sym_visibility") == "private")
    return {attribute(function, "sym_name"): function for function in ordered}


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name


def attribute(op: Operation, name: str) -> Any:
    """A property or attribute as a Python value, or None."""
    match op.get_attr_or_prop(name):
        case builtin.IntegerAttr() as number:
            return number.value.data
        case builtin.StringAttr() as string:
            return string.data
        case builtin.DenseArrayBase() as array:
            return array.get_values()
        case builtin.SymbolRefAttr() as symbol:
            return symbol.root_reference.data
        case other:
            return other


def type_of(value: SSAValue) -> Type:
    return _read_type(value.type)


@cache
def _read_type(kind: Attribute) -> Type:
    text = str(kind)
    match = _TYPE.match(text)
    if match is None or match[3] not in tuple(DType):
        raise Refusal(f"the type `{text}`", f"use one of {', '.join(DType)}")
    shape = tuple(map(int, match[1].split("x")[:-1]))
    return Type(DType(match[3]), shape, match[2] is not None, text.startswith("!tt.tensordesc"))


def constant_number(op: Operation) -> float:
    """The one value of an `arith.constant`."""
    text, dtype = attribute(op, "value"), type_of(op.results[0]).dtype
    if not isinstance(text, str):
        raise Refusal("a constant tile of differing values", "compute it from `tl.arange`")
    if not dtype.is_float:
        return int({"true": "1", "false": "0"}.get(text, text))
    if text.startswith("0x"):
        return float(np.array(int(text, 16), f"u{dtype.numpy.itemsize}").view(dtype.numpy))
    return float(np.array(float(text)).astype(dtype.numpy))


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY)


def user_line(location: Attribute) -> builtin.FileLineColLoc | None:
    """The innermost frame of a location that is not in Triton's own library."""
    match location:
        case builtin.FileLineColLoc():
            return None if is_library(location.filename.data) else location
        case builtin.NameLoc():
            return user_line(location.location)
        case builtin.CallSiteLoc():
            return user_line(location.callee) or user_line(location.caller)
        case builtin.FusedLoc(locations=builtin.ArrayAttr() as parts):
            return next(filter(None, map(user_line, parts.data)), None)
    return None
