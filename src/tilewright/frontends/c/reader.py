"""Reads an LLVM function whose helpers have been inlined.

Aggregates become one variable for each scalar, phis become moves on edges, a `switch` becomes a chain of branches,
and a returned value is stored through `RESULT`.
"""

from __future__ import annotations

import re
import struct
from dataclasses import replace

import numpy as np

from tilewright.diagnostics import Location, UnsupportedError
from tilewright.frontends.c import library
from tilewright.frontends.c.code import (
    BOOL,
    EXIT,
    LONG,
    POINTER,
    RESULT,
    SCALARS,
    BasicBlock,
    Edge,
    Function,
    Instruction,
    Operand,
    Type,
    Typing,
    integer,
)
from tilewright.frontends.c.instructions import BINARY, CASTS
from tilewright.frontends.c.syntax import NAME, Module, Tokens, attachment, unquote

_VALUE = re.compile(r"[-%@\d\[{<].*|true|false|null|undef|poison|zeroinitializer|getelementptr|ptrtoint|inttoptr|splat")
_IGNORED = re.compile(r"llvm\.(lifetime|assume|stack|experimental\.noalias|prefetch|donothing|invariant)")
_FAILURES = re.compile(r"__assert_fail|abort|llvm\.trap|.*__libcpp_verbose_abort.*")
_TYPE_NAMES = {"x86_fp80": "`long double`", "fp128": "a 128-bit float"}


def read_function(module: Module, symbol: str) -> Function:
    return _Reader(module, symbol).read()


def _variables(name: str, kind: Type) -> list[Operand]:
    leaves = kind.leaves()
    return [Operand(leaf, name if leaf is kind else f"{name}.{index}") for index, (_, leaf) in enumerate(leaves)]


class _Reader:
    def __init__(self, module: Module, symbol: str) -> None:
        self.module, self.definition = module, module.definition(symbol)
        self.location = module.location(self.definition.header) or Location(symbol)
        self.function = Function(module.source_name(symbol), self.location, [], {}, {RESULT: POINTER}, [], 0)
        self.entry = self.block = self.function.blocks["<entry>"] = BasicBlock(self.location)
        self.label = ""
        self.moves: dict[tuple[str, str], dict[str, Operand]] = {}
        self.pointees: dict[str | None, Type] = {}
        """The type of the struct's member, or of the element of such a member, that a variable points at."""
        self.failing: dict[str, Instruction] = {}

    def read(self) -> Function:
        function = self.function
        function.result_bytes = self.definition.result.size
        for parameter in self.definition.parameters:
            function.parameters += [self._declare(each) for each in _variables(parameter.name, parameter.type)]
        for line in re.sub(r"\n    (?=i\d)|\n  (?=\])", " ", self.definition.body).splitlines():
            if label := re.match(rf"({NAME}):", line):
                self.label = f"%{label[1]}"
                self.block = function.blocks[self.label] = BasicBlock(self.location)
                self.entry.edges = self.entry.edges or [Edge(self.label)]
            elif line.strip() and not line.lstrip().startswith("#dbg"):
                self.location = self.module.location(line) or self.location
                self._statement(Tokens(self.module, line))
        for block in function.blocks.values():
            self._assert_instead_of_failing(block)
        return function

    def _assert_instead_of_failing(self, block: BasicBlock) -> None:
        """A branch to `abort` is no exit from the loops around it, which can then still be counted."""
        for side, edge in enumerate(block.edges):
            if block.condition and (failure := self.failing.get(edge.target)):
                self.block = block
                holds = self._emit("xor", BOOL, [block.condition, Operand(BOOL, number=1 - side)])
                block.instructions.append(replace(failure, operands=[holds]))
                block.condition, block.edges = None, [block.edges[1 - side]]

    def _refuse(self, what: str, hint: str = "move it out of the function") -> UnsupportedError:
        return UnsupportedError(f"{what} cannot run on the accelerator", self.location, hint=hint)

    def _check(self, kind: Type) -> Type:
        if kind is not POINTER and kind.name not in SCALARS and not kind.odd_bits:
            what = _TYPE_NAMES.get(kind.name, f"a value of {kind.name[1:]} bits")
            raise self._refuse(what, "use `float`, `double`, or integers of at most 64 bits")
        return kind

    def _declare(self, variable: Operand) -> str:
        assert variable.name is not None
        self.function.types[variable.name] = self._check(variable.type)
        return variable.name

    def _emit(
        self, opcode: str, kind: Type, operands: list[Operand], name: str | None = None, detail: str = ""
    ) -> Operand:
        result = Operand(kind, name or f"%<{len(self.function.types)}>")
        self.block.instructions.append(
            Instruction(opcode, self._declare(result), kind, operands, self.location, detail)
        )
        return result

    def _effect(self, opcode: str, operands: list[Operand], detail: str = "") -> Instruction:
        self.block.instructions.append(Instruction(opcode, None, operands[0].type, operands, self.location, detail))
        return self.block.instructions[-1]

    def _values(self, tokens: Tokens, kind: Type | None = None) -> list[Operand]:
        """The scalars of an operand, whose type comes first unless it is given."""
        kind = kind or tokens.type()
        while not _VALUE.fullmatch(tokens.peek()):
            if tokens.peek() in ("", ","):
                raise self._refuse("this constant expression")
            if tokens.accept("align"):
                tokens.take()
            else:
                tokens.skip()
        word = tokens.take()
        if word[0] == "%":
            return _variables(word, kind)
        if word[0] == "@":
            if word not in self.function.types:
                self.function.globals.append(self._declare(Operand(POINTER, word)))
            return [Operand(POINTER, word)]
        if word in "[{<":
            closing = "]}>"["[{<".index(word)]
            return [value for _ in tokens.items(closing) for value in self._values(tokens)]
        if word in ("getelementptr", "ptrtoint", "inttoptr", "splat"):
            return self._constant_expression(word, tokens, kind)
        if word in ("undef", "poison", "zeroinitializer", "null"):
            return [Operand(self._check(leaf), number=0 if word[0] in "zn" else None) for _, leaf in kind.leaves()]
        return [Operand(self._check(kind), number=_number(word, kind))]

    def _value(self, tokens: Tokens, kind: Type | None = None) -> Operand:
        values = self._values(tokens, kind)
        if len(values) != 1:
            raise self._refuse("arithmetic on vectors", "write it as a loop over the elements")
        return values[0]

    def _constant_expression(self, word: str, tokens: Tokens, kind: Type) -> list[Operand]:
        while not tokens.accept("("):
            tokens.take()
        block, self.block = self.block, self.entry
        if word == "splat":
            values = self._values(tokens) * len(kind.leaves())
        else:
            values = [self._address(tokens, None) if word == "getelementptr" else self._cast(word, tokens, None)]
        self.block = block
        tokens.take()
        return values

    def _cast(self, opcode: str, tokens: Tokens, name: str | None) -> Operand:
        value = self._value(tokens)
        if opcode == "inttoptr":
            raise self._refuse("a cast from an integer to a pointer", "keep the address in a pointer")
        return self._emit(opcode, tokens.type(), [value], name)

    def _offset(self, base: Operand, terms: list[tuple[Operand, int]], name: str | None = None) -> Operand:
        result = self._emit("offset", POINTER, [base, *(index for index, _ in terms)], name)
        self.block.instructions[-1].strides = tuple(stride for _, stride in terms)
        return result

    def _after(self, base: Operand, distance: int) -> Operand:
        return self._offset(base, [(Operand(LONG, number=distance), 1)]) if distance else base

    def _address(self, tokens: Tokens, name: str | None) -> Operand:
        outer, base, terms = tokens.type(), self._value(tokens), []
        kind, in_struct = Type("array", 0, 1, ((0, outer),)), self.pointees.get(base.name) == outer
        while tokens.accept(",") and tokens.at_type():
            index = self._value(tokens)
            if kind.name == "struct":
                distance, kind = kind.member(int(index.number or 0))
                terms.append((Operand(LONG, number=distance), 1))
                in_struct = True
            else:
                kind = kind.member(0)[1]
                terms.append((index, kind.size))
        if in_struct and name:
            self.pointees[name] = kind
        return self._offset(base, terms, name)

    def _typing(self, line: str, kind: Type, address: Operand) -> Typing:
        """Clang says that a `char` may alias anything, even when it is a struct's own member."""
        tagged = self.module.typing(attachment(line, "tbaa"))
        return max(tagged, Typing.SCALAR) if self.pointees.get(address.name) == kind else tagged

    def _load(self, result: Operand, address: Operand, typing: Typing) -> Operand:
        if kind := _piece_of(result.type):
            whole = Operand(result.type, number=0)
            for shift in range(0, result.type.odd_bits, 8 * kind.size):
                piece = self._load(Operand(kind), self._after(address, shift // 8), typing)
                piece = self._emit(
                    "shl", whole.type, [self._emit("zext", whole.type, [piece]), Operand(whole.type, number=shift)]
                )
                whole = self._emit("or", whole.type, [whole, piece])
            return self._emit("copy", whole.type, [whole], result.name)
        value = self._emit("load", result.type, [address], result.name)
        self.block.instructions[-1].typing = typing
        return value

    def _store(self, values: list[Operand], kind: Type, address: Operand, typing: Typing) -> None:
        for value, (distance, _) in zip(values, kind.leaves(), strict=True):
            if piece := _piece_of(value.type):
                for shift in range(0, value.type.odd_bits, 8 * piece.size):
                    part = self._emit(
                        "trunc", piece, [self._emit("lshr", value.type, [value, Operand(value.type, number=shift)])]
                    )
                    self._store([part], piece, self._after(address, distance + shift // 8), typing)
            else:
                self._effect("store", [value, self._after(address, distance)]).typing = typing

    def _statement(self, tokens: Tokens) -> None:
        name = tokens.take() if tokens.peek().startswith("%") else ""
        tokens.accept("=")
        opcode = tokens.take()
        match opcode:
            case _ if opcode in BINARY or opcode in ("icmp", "fcmp"):
                predicate = ""
                while not tokens.at_type():
                    predicate = tokens.take()
                left = self._value(tokens)
                tokens.take()
                operands = [left, self._value(tokens, left.type)]
                self._emit(opcode, left.type if opcode in BINARY else BOOL, operands, name, predicate)
            case _ if opcode in CASTS or opcode in ("ptrtoint", "inttoptr"):
                self._cast(opcode, tokens, name)
            case "fneg":
                value = self._value(tokens)
                self._emit(opcode, value.type, [value], name)
            case "getelementptr":
                self._address(tokens, name)
            case "alloca":
                size = tokens.type().size
                count = self._value(tokens) if tokens.accept(",") and tokens.at_type() else Operand(LONG, number=1)
                self._emit(opcode, POINTER, [count, Operand(LONG, number=size)], name)
            case "load":
                kind, address = tokens.type(), self._value(tokens)
                for result, (distance, _) in zip(_variables(name, kind), kind.leaves(), strict=True):
                    self._load(result, self._after(address, distance), self._typing(tokens.line, kind, address))
            case "store":
                kind = tokens.type()
                values, address = self._values(tokens, kind), self._value(tokens)
                self._store(values, kind, address, self._typing(tokens.line, kind, address))
            case "call" | "tail" | "musttail" | "notail":
                self._call(tokens, name)
            case "br" | "switch" | "ret" | "unreachable":
                self._terminator(opcode, tokens)
            case "phi":
                kind = tokens.type()
                results = [self._declare(each) for each in _variables(name, kind)]
                while tokens.accept("["):
                    values, _, source = self._values(tokens, kind), tokens.take(), tokens.take()
                    self.moves.setdefault((source, self.label), {}).update(zip(results, values, strict=True))
                    tokens.take(), tokens.accept(",")
            case "select":
                condition, kind = self._value(tokens), tokens.type()
                for result, *sides in zip(
                    _variables(name, kind), self._values(tokens, kind), self._values(tokens), strict=True
                ):
                    self._emit(opcode, result.type, [condition, *sides], result.name)
            case "freeze" | "extractvalue" | "insertvalue" | "extractelement" | "insertelement":
                self._regroup(opcode, tokens, name)
            case _:
                raise self._refuse(f"this statement (LLVM's `{opcode}`)")

    def _regroup(self, opcode: str, tokens: Tokens, name: str) -> None:
        whole = part = tokens.type()
        values, first = self._values(tokens, whole), 0
        inserted = self._values(tokens) if opcode.startswith("insert") else None
        while tokens.accept(",") and not tokens.peek().startswith("!"):
            index = self._value(tokens).number if tokens.at_type() else int(tokens.take())
            if index is None:
                raise self._refuse("a variable index into a vector", "use an array")
            first += sum(len(part.member(earlier)[1].leaves()) for earlier in range(int(index)))
            part = part.member(int(index))[1]
        chosen = slice(first, first + len(part.leaves()))
        if inserted is None:
            values, whole = values[chosen], part
        else:
            values[chosen] = inserted
        for result, value in zip(_variables(name, whole), values, strict=True):
            self._emit("copy", result.type, [value], result.name)

    def _call(self, tokens: Tokens, name: str) -> None:
        kind = tokens.type()
        if tokens.peek() == "(":
            tokens.skip()
        symbol = tokens.take()
        callee = unquote(symbol[1:])
        if symbol[0] != "@":
            what = "inline assembly" if symbol == "asm" else "a call through a pointer to a function"
            raise self._refuse(what, "call a C function by its name")
        if symbol in self.module.functions:
            raise library.not_inlined(self.module, symbol, self.location)
        if _IGNORED.match(callee):
            return
        if _FAILURES.fullmatch(callee):
            failure = self._effect(
                "assert", [Operand(BOOL, number=0)], "" if "assert" in callee else "`abort` was called"
            )
            self.failing[self.label] = failure
            return
        callee = library.resolve(callee, self.location)
        tokens.take()
        operands = [self._value(tokens) for _ in tokens.items(")")]
        if callee in ("memcpy", "memmove", "memset"):
            self._transfer(callee, operands[:3], tokens.line)
            if name:
                self._emit("copy", POINTER, operands[:1], name)
        elif callee == "expect":
            self._emit("copy", kind, operands[:1], name)
        else:
            self._emit("call", kind, operands, name, callee)

    def _transfer(self, callee: str, operands: list[Operand], line: str) -> None:
        """A struct is assigned field by field, so that each keeps its type."""
        fields = self.module.copied_fields(line) if callee == "memcpy" else []
        if not fields or max(start + size for start, size, _ in fields) > (operands[2].number or 0):
            self._effect(callee, operands)
            return
        for start, size, kind in fields:
            target, source = (self._after(pointer, start) for pointer in operands[:2])
            if kind is None:
                self._effect(callee, [target, source, Operand(LONG, number=size)])
            else:
                self._store([self._load(Operand(kind), source, Typing.SCALAR)], kind, target, Typing.SCALAR)

    def _edge(self, tokens: Tokens) -> Edge:
        while not tokens.accept("label"):
            tokens.take()
        target = tokens.take()
        return Edge(target, self.moves.setdefault((self.label, target), {}))

    def _terminator(self, opcode: str, tokens: Tokens) -> None:
        self.block.location = self.location
        if opcode == "br":
            self.block.condition = self._value(tokens) if tokens.at_type() else None
            self.block.edges = [self._edge(tokens) for _ in range(2 if self.block.condition else 1)]
        elif opcode == "switch":
            self._switch(tokens)
        else:
            if opcode == "ret" and (kind := tokens.type()).size:
                self._store(self._values(tokens, kind), kind, Operand(POINTER, RESULT), Typing.SCALAR)
            self.block.edges = [Edge(EXIT)]

    def _switch(self, tokens: Tokens) -> None:
        value, default = self._value(tokens), self._edge(tokens)
        cases: dict[str, tuple[Edge, list[Operand]]] = {}
        tokens.take()
        while not tokens.accept("]"):
            label, edge = self._value(tokens), self._edge(tokens)
            cases.setdefault(edge.target, (edge, []))[1].append(label)
        for index, (edge, labels) in enumerate(cases.values()):
            condition = Operand(BOOL, number=0)
            for label in labels:
                condition = self._emit("or", BOOL, [condition, self._emit("icmp", BOOL, [value, label], detail="eq")])
            rest = f"{self.label}<{index}>"
            self.block.condition, self.block.edges = condition, [edge, Edge(rest)]
            self.block = self.function.blocks[rest] = BasicBlock(self.location)
        self.block.edges = [default]


def _piece_of(kind: Type) -> Type | None:
    """What an integer of an odd width is loaded and stored as, a piece at a time."""
    return integer(2 if kind.odd_bits % 16 == 0 else 1) if kind.odd_bits else None


def _number(word: str, kind: Type) -> float:
    if not kind.dtype.is_float:
        return int({"true": "1", "false": "0"}.get(word, word))
    if word.startswith("0xH"):
        return float(np.uint16(int(word[3:], 16)).view(np.float16))
    return float(struct.unpack(">d", int(word, 16).to_bytes(8))[0] if word.startswith("0x") else word)
