"""Reads generically printed TTIR. MLIR prints one operation to a line, so a full parser, far slower, is needless."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import triton
from xdsl.dialects.builtin import FileLineColLoc

from tilewright import tle
from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton.origins import original_line
from tilewright.ir.dialect import location_attribute
from tilewright.ir.dtypes import DType

_LIBRARIES = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (triton, tle))
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\(?:([0-9A-F]{2})|(.))")
# The patterns below see each string as its number in a table, so no user's text can confuse them.
_ALIAS = re.compile(r"^(#loc\d*) = (.*)", re.MULTILINE)
_PLACE = re.compile(r'#loc\d*|"(\d+)":(\d+):(\d+)')
_HEAD = re.compile(r'(?:(%.*?) = )?"(\d+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
_TAIL = re.compile(r"(.*) : \((.*?)\) -> \(?(.*?)\)? loc(\(.*\))$")
_ARGUMENT = re.compile(r"(%[^\s:]+): (.*?) loc\(")
_ATTRIBUTE = re.compile(r"(\w+) = (?:array<\w+:?([^>]*)>|(?:dense<|@)?([^\s,>}]+))")
_COMMA = re.compile(r", (?![^<]*>)")
_TYPE = re.compile(r"(?:!tt\.tensordesc<)?(?:tensor<)?((?:\d+x)*)(!tt\.ptr<)?(?:[su](?=i))?(\w+)")


class Name(NamedTuple):
    """A TTIR value. Regions that cannot see each other may use the same names."""

    name: str
    type: str


@dataclass(eq=False)
class Body:
    """A TTIR block."""

    args: list[Name] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    operands: list[Name]
    results: list[Name]
    attributes: dict[str, Any]
    """Strings, symbols, integers, flags and arrays as Python values. Any other number is left as text."""
    regions: list[list[Body]]
    successors: list[Body]
    location: FileLineColLoc | None
    """The innermost frame that is not in Triton's own library."""


@dataclass(frozen=True, slots=True)
class Type:
    """For a pointer or a descriptor, `dtype` is what it points to."""

    dtype: DType
    shape: tuple[int, ...]
    is_pointer: bool
    is_descriptor: bool


def parse_functions(text: str) -> dict[str, Op]:
    """A module's functions by name, the kernel first."""
    reader = _Reader(text)
    functions = reader.op(next(reader.lines), {}).regions[0][0].ops
    ordered = sorted(functions, key=lambda function: function.attributes.get("sym_visibility") == "private")
    return {function.attributes["sym_name"]: function for function in ordered}


class _Reader:
    def __init__(self, text: str) -> None:
        numbers: dict[str, int] = {}
        text = _STRING.sub(lambda string: f'"{numbers.setdefault(string[1], len(numbers))}"', text)
        self.strings = list(map(_unescape, numbers))
        self.aliases = dict(_ALIAS.findall(text))
        self.places: dict[str, FileLineColLoc | None] = {}
        lines = (line.partition("//")[0].strip() for line in text.split("\n"))
        self.lines: Iterator[str] = (line for line in lines if line and line[0] != "#")

    def op(self, line: str, labels: dict[str, Body]) -> Op:
        head = _HEAD.match(line)
        assert head is not None, f"cannot read this TTIR: {line}"
        defined, name, used, targets, rest = head.groups("")
        regions = []
        while line.endswith("{"):
            region, line = self._region()
            regions.append(region)
        tail = _TAIL.match(rest + line if regions else rest)
        assert tail is not None, f"cannot read this TTIR: {line}"
        return Op(
            self.strings[int(name)],
            list(map(Name, _split(used), _split(tail[2]))),
            list(map(Name, _result_names(defined), _split(tail[3]))),
            {key: self._attribute(items, word) for key, items, word in _ATTRIBUTE.findall(tail[1])},
            regions,
            [labels.setdefault(label, Body()) for label in _split(targets)],
            self._place(tail[4]),
        )

    def _region(self) -> tuple[list[Body], str]:
        """The blocks, and the line that closes them."""
        blocks: list[Body] = []
        labels: dict[str, Body] = {}
        while (line := next(self.lines))[0] != "}":
            if line[0] == "^":
                blocks.append(labels.setdefault(re.split("[(:]", line)[0], Body()))
                blocks[-1].args = [Name(*argument) for argument in _ARGUMENT.findall(line)]
            else:
                blocks = blocks or [Body()]
                blocks[-1].ops.append(self.op(line, labels))
        return blocks, line

    def _attribute(self, items: str, word: str) -> Any:
        if not word:
            return tuple(map(int, _split(items.strip())))
        if word[0] == '"':
            return self.strings[int(word.strip('"'))]
        return int(word) if word.lstrip("-").isdecimal() else {"true": 1, "false": 0}.get(word, word)

    def _place(self, text: str) -> FileLineColLoc | None:
        """A call site names its callee first, so the first file that is the user's is the innermost."""
        if text not in self.places:
            self.places[text] = next(filter(None, map(self._frame, _PLACE.finditer(text))), None)
        return self.places[text]

    def _frame(self, frame: re.Match[str]) -> FileLineColLoc | None:
        if frame[1] is None:
            return self._place(self.aliases[frame[0]])
        if is_library(file := self.strings[int(frame[1])]):
            return None
        return location_attribute(original_line(file, int(frame[2]), int(frame[3])))


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[2] or bytes([int(escape[1], 16)]), text.encode()).decode(errors="replace")


def _split(text: str) -> list[str]:
    return _COMMA.split(text) if text else []


def _result_names(text: str) -> Iterator[str]:
    """`%a:2, %b` defines `%a#0`, `%a#1` and `%b`."""
    for name, _, count in (group.partition(":") for group in _split(text)):
        yield from [f"{name}#{place}" for place in range(int(count))] if count else [name]


def type_of(value: Name) -> Type:
    return _read_type(value.type)


@cache
def _read_type(text: str) -> Type:
    match = _TYPE.match(text)
    if match is None or match[3] not in tuple(DType):
        raise Refusal(f"the type `{text}`", f"use one of {', '.join(DType)}")
    shape = tuple(map(int, match[1].split("x")[:-1]))
    return Type(DType(match[3]), shape, match[2] is not None, text.startswith("!tt.tensordesc"))


def constant_number(op: Op) -> float:
    """The one value of an `arith.constant`."""
    value, dtype = op.attributes["value"], type_of(op.results[0]).dtype
    if isinstance(value, int):
        return value
    if not dtype.is_float or value[0] == "[" or len(value) > 32:
        raise Refusal("a constant tile of differing values", "compute it from `tl.arange`")
    if value.startswith("0x"):
        return float(np.array(int(value, 16), f"u{dtype.numpy.itemsize}").view(dtype.numpy))
    return float(np.array(float(value)).astype(dtype.numpy))


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)
