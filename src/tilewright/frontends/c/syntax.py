"""The text of an LLVM module: its tokens, types and metadata. llvmlite's own accessors show too little of these."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tilewright.diagnostics import Location
from tilewright.frontends.c.code import POINTER, SCALARS, Type, Typing

NAME = r'(?:"[^"]*"|[-\w$.]+)'
FUNCTION = re.compile(rf"^(define [^@\n]*(@{NAME})\(.*)\n((?:[^}}\n].*\n|\n)*)}}$", re.MULTILINE)
"""A definition: its header, its symbol and its body."""
_TOKEN = re.compile(rf"[%@!#]?{NAME}(?:(?<=\de)\+\d+)?|\S")
_TYPE_WORD = re.compile(r"i\d+|ptr|void|half|bfloat|float|double|x86_fp80|fp128|metadata|[\[{<]")
_SYSTEM_HEADERS = f"{os.sep}ziglang{os.sep}lib{os.sep}"


def unquote(text: str) -> str:
    raw = re.sub(rb"\\(\\|[0-9A-F]{2})", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return os.fsdecode(raw).removeprefix('"').removesuffix('"')


class Tokens:
    """A cursor over one line."""

    def __init__(self, module: Module, line: str) -> None:
        self.module, self.line = module, line
        self._matches = list(_TOKEN.finditer(line))
        self._next = 0

    @property
    def position(self) -> int:
        """Where the next token starts in the line."""
        return self._matches[self._next].start() if self.peek() else len(self.line)

    def peek(self) -> str:
        return self._matches[self._next][0] if self._next < len(self._matches) else ""

    def take(self) -> str:
        token = self.peek()
        assert token, f"this line of LLVM IR ends early: {self.line}"
        self._next += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self._next += found
        return found

    def skip(self) -> None:
        """Pass one token, or a whole group in brackets."""
        if closing := {"(": ")", "[": "]", "{": "}", "<": ">"}.get(self.take()):
            while not self.accept(closing):
                self.skip()

    def items(self, closing: str) -> Iterator[None]:
        """Yield at the start of each item of a list whose opening bracket has been taken."""
        while not self.accept(closing):
            yield
            while self.peek() != closing and not self.accept(","):
                self.skip()

    def at_type(self) -> bool:
        return self.peek() in self.module.definitions or _TYPE_WORD.fullmatch(self.peek()) is not None

    def seek_type(self) -> None:
        """Pass the flags and attributes that come before a type."""
        while not self.at_type():
            self.skip()

    def type(self) -> Type:
        self.seek_type()
        word = self.take()
        if word == "{" or (word == "<" and self.accept("{")):
            struct = _struct([self.type() for _ in self.items("}")], packed=word == "<")
            if word == "<":
                self.take()
            return struct
        if word in ("[", "<"):
            count, element = int(self.take()), self.type()
            self.take()
            size = count * element.size
            name, alignment = ("array", element.alignment) if word == "[" else ("vector", size)
            return Type(name, size, alignment, ((0, element),))
        if word.startswith("%"):
            return self.module.named_type(word)
        if word in SCALARS or word == "ptr":
            return SCALARS.get(word, POINTER)
        size = 1 << ((int(word[1:]) - 1) // 8).bit_length() if word[0] == "i" else 0 if word == "void" else 16
        return Type(word, size, max(size, 1))


def _struct(fields: list[Type], *, packed: bool) -> Type:
    members, end = [], 0
    for member in fields:
        end += 0 if packed else -end % member.alignment
        members.append((end, member))
        end += member.size
    alignment = 1 if packed else max((member.alignment for member in fields), default=1)
    return Type("struct", end + -end % alignment, alignment, tuple(members))


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    text: str
    """The type as it is written."""
    copied_bytes: int
    """The size of the struct that the parameter points at, if the struct is passed by value."""


@dataclass(frozen=True)
class Definition:
    """A function with a body."""

    symbol: str
    header: str
    body: str
    result: Type
    result_text: str
    parameters: tuple[Parameter, ...]


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.definitions = dict(re.findall(rf"^(%{NAME}) = type (.*)$", text, re.MULTILINE))
        self.metadata: dict[str, str] = dict(re.findall(r"^(!\d+) = (.*)$", text, re.MULTILINE))
        self._types: dict[str, Type] = {}

    def named_type(self, name: str) -> Type:
        if name not in self._types:
            self._types[name] = Tokens(self, re.sub("^opaque$", "{}", self.definitions[name])).type()
        return self._types[name]

    @cached_property
    def functions(self) -> dict[str, tuple[str, str]]:
        """The header and the body of each defined function, by symbol."""
        return {symbol: (header, body) for header, symbol, body in FUNCTION.findall(self.text)}

    def definition(self, symbol: str) -> Definition:
        header, body = self.functions[symbol]
        tokens = Tokens(self, header)

        def written_type() -> tuple[Type, str]:
            tokens.seek_type()
            start = tokens.position
            return tokens.type(), header[start : tokens.position].strip()

        result, result_text = written_type()
        tokens.take(), tokens.take()
        parameters = []
        for _ in tokens.items(")"):
            if tokens.accept("..."):
                continue
            (kind, text), copied = written_type(), 0
            while not tokens.peek().startswith("%"):
                if tokens.accept("byval") and tokens.accept("("):
                    copied = tokens.type().size
                tokens.skip()
            parameters.append(Parameter(tokens.take(), kind, text, copied))
        return Definition(symbol, header, body, result, result_text, tuple(parameters))

    def field(self, node: str, name: str) -> str:
        found = re.search(rf"[( ]{name}: (!\d+|{NAME})", self.metadata.get(node, ""))
        return found[1] if found else ""

    def source_name(self, symbol: str) -> str:
        """What the source calls a function, without namespaces or template arguments."""
        name = unquote(self.field(attachment(self.functions[symbol][0], "dbg"), "name"))
        return name.partition("<")[0] or unquote(symbol[1:])

    def is_users(self, symbol: str) -> bool:
        location = self.location(self.functions[symbol][0])
        return location is not None and _SYSTEM_HEADERS not in location.file

    def location(self, line: str) -> Location | None:
        """The place in the user's own files that a line comes from."""
        node = attachment(line, "dbg")
        while node:
            file = self.field(self.field(node, "scope") if "DILocation" in self.metadata[node] else node, "file")
            path = os.path.join(unquote(self.field(file, "directory")), unquote(self.field(file, "filename")))
            outer = self.field(node, "inlinedAt")
            if (number := int(self.field(node, "line") or 0)) and not (outer and _SYSTEM_HEADERS in path):
                return Location(os.path.normpath(path), number, int(self.field(node, "column") or 0))
            node = outer
        return None

    def typing(self, tag: str) -> Typing:
        if not tag:
            return Typing.ANY
        base, access = re.findall(r"!\d+", self.metadata[tag])[:2]
        if base != access:
            return Typing.MEMBER
        return Typing.ANY if "omnipotent char" in self.metadata[access] else Typing.SCALAR

    def copied_fields(self, line: str) -> list[tuple[int, int, Type | None]]:
        """The offset and size of each field that a struct's assignment copies, with its type if it is a scalar."""
        fields: list[tuple[int, int, Type | None]] = []
        node = self.metadata.get(attachment(line, "tbaa.struct"), "")
        for start, size, tag in re.findall(r"i64 (\d+), i64 (\d+), (!\d+)", node):
            name = self.metadata[re.findall(r"!\d+", self.metadata[tag])[1]].split('"')[1]
            kind = SCALARS.get(name if name in ("float", "double") else f"i{8 * int(size)}")
            kind = POINTER if re.match(r"p\d+ |any .*pointer", name) else kind
            whole = kind is not None and kind.size == int(size) and (name != "omnipotent char" or kind.size == 1)
            fields.append((int(start), int(size), kind if whole else None))
        return fields


def attachment(line: str, kind: str) -> str:
    found = re.search(rf"!{re.escape(kind)} (!\d+)", line)
    return found[1] if found else ""
