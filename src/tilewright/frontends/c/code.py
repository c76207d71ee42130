"""A C function as the front end holds it: blocks of scalar instructions over variables, with LLVM's opcodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType

EXIT = "<exit>"
"""The block that a `return` goes to."""
RESULT = "@<return>"
"""The variable that points at the memory for the returned value."""


@dataclass(frozen=True, slots=True)
class Type:
    """An LLVM type. `name` is a scalar's own, or else `array`, `vector` or `struct`."""

    name: str
    size: int
    alignment: int
    members: tuple[tuple[int, Type], ...] = ()
    """A struct's fields, each with its offset, or the one element of an array or a vector."""

    def member(self, index: int) -> tuple[int, Type]:
        if self.name == "struct":
            return self.members[index]
        element = self.members[0][1]
        return index * element.size, element

    def leaves(self, start: int = 0) -> list[tuple[int, Type]]:
        """The scalars inside, each with its offset."""
        if self.name not in ("struct", "array", "vector"):
            return [(start, self)]
        count = len(self.members) if self.name == "struct" else self.size // max(self.members[0][1].size, 1)
        return [leaf for at, inner in map(self.member, range(count)) for leaf in inner.leaves(start + at)]

    @property
    def dtype(self) -> DType:
        """An integer of an odd width is held in the next wider type, with anything in the bits above it."""
        return DTYPES[f"i{8 * self.size}" if self.odd_bits else self.name]

    @property
    def odd_bits(self) -> int:
        """The width of an integer such as `i24`, which Clang makes of small structs and bit fields. Otherwise 0."""
        return int(self.name[1:]) if self.name[0] == "i" and self.name not in DTYPES and self.size <= 8 else 0


DTYPES = {
    **{dtype.value: dtype for dtype in DType if not dtype.is_float},
    "half": DType.F16,
    "float": DType.F32,
    "double": DType.F64,
}
SCALARS = {name: Type(name, dtype.numpy.itemsize, dtype.numpy.itemsize) for name, dtype in DTYPES.items()}
BOOL, INT, LONG = SCALARS["i1"], SCALARS["i32"], SCALARS["i64"]
POINTER = Type("ptr", 8, 8)


def integer(size: int) -> Type:
    return SCALARS[f"i{8 * size}"]


@dataclass(frozen=True, slots=True)
class Operand:
    """A variable (`%x`), a global's address (`@x`) or a number. With neither name nor number, it is undefined."""

    type: Type
    name: str | None = None
    number: float | None = None


class Typing(IntEnum):
    """What C's aliasing rules say of the bytes that an access touches."""

    ANY = 0
    SCALAR = 1
    MEMBER = 2


@dataclass(eq=False, slots=True)
class Instruction:
    opcode: str
    result: str | None
    type: Type
    operands: list[Operand]
    location: Location
    detail: str = ""
    """A comparison's predicate, a callee, or the text of an assertion."""
    strides: tuple[int, ...] = ()
    """For `offset`, which stands for `getelementptr`: the bytes that each operand after the first counts."""
    typing: Typing = Typing.ANY


@dataclass(slots=True)
class Edge:
    target: str
    moves: dict[str, Operand] = field(default_factory=dict)
    """The target's phis: assignments that happen together on the way."""


@dataclass(slots=True)
class BasicBlock:
    location: Location
    instructions: list[Instruction] = field(default_factory=list)
    condition: Operand | None = None
    edges: list[Edge] = field(default_factory=list)
    """One edge, or with a condition the one for true and then the one for false."""


@dataclass
class Function:
    name: str
    location: Location
    parameters: list[str]
    """Its variables: one for each scalar of each argument."""
    blocks: dict[str, BasicBlock]
    """The entry comes first."""
    types: dict[str, Type]
    """Of every variable."""
    globals: list[str]
    result_bytes: int

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks.values():
            yield from block.instructions

    def moves(self) -> Iterator[tuple[str, Operand]]:
        for block in self.blocks.values():
            for edge in block.edges:
                yield from edge.moves.items()
