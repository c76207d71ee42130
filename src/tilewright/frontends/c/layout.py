"""Decides which buffers stand for the memory of a call.

A space is a run of bytes that holds the allocations that one pointer may reach. It gets a buffer, or lane, for each
type that it is accessed as. Where two types may touch the same bytes, it has a single lane of integers instead, as
wide as every access allows. Pointers in memory have a lane of their own, which holds 32-bit codes.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tilewright.diagnostics import UnsupportedError
from tilewright.frontends.c.code import INT, POINTER, Function, Instruction, Operand, Type, Typing, integer
from tilewright.frontends.c.pointers import NULL, Offsets, PointsTo


@dataclass(frozen=True, slots=True)
class Reach:
    """Where a pointer may point: into one space, or nowhere."""

    space: int | None
    offsets: Offsets
    nullable: bool

    @staticmethod
    def of(targets: dict[int, Offsets]) -> Reach:
        space = next((target for target in targets if target != NULL), None)
        return Reach(space, Offsets(0) if space is None else targets[space], NULL in targets)

    @property
    def targets(self) -> dict[int, Offsets]:
        return ({} if self.space is None else {self.space: self.offsets}) | (
            {NULL: Offsets(0)} if self.nullable else {}
        )


@dataclass(frozen=True)
class Situation:
    """All that the kernel IR depends on, besides the function."""

    sources: tuple[tuple[str, Reach], ...]
    """For each pointer that is an argument, a global, a local array or loaded."""
    codes: tuple[int, ...]
    """For each space, the code of a pointer to its start. Null is 0."""
    fences: tuple[int | None, ...]
    """For each space, the offset beyond which its pointers into untracked memory lie, if it has any."""
    narrow: frozenset[str]
    """The 64-bit arguments whose values fit in 32 bits."""


@dataclass(frozen=True, slots=True)
class _Access:
    instruction: Instruction
    type: Type
    offsets: Offsets
    writes: bool


@dataclass
class Space:
    name: str
    first_code: int
    fence: int | None
    unit: int = 0
    """The bytes between the pointers of consecutive codes, or 0 if memory holds no pointer to this space."""
    grain: Type | None = None
    """The type of the one lane for numbers, if they do not each have their own."""
    lanes: dict[Type, str] = field(default_factory=dict)
    """The name of each lane's parameter."""


class Layout:
    def __init__(self, function: Function, situation: Situation) -> None:
        self._points_to = PointsTo(function, {name: reach.targets for name, reach in situation.sources})
        self._definitions = {each.result: each for each in function.instructions()}
        names = {reach.space: self._source_name(name) for name, reach in reversed(situation.sources)}
        self.spaces = [Space(names[index], code, situation.fences[index]) for index, code in enumerate(situation.codes)]
        self.elements: dict[Instruction, Type] = {}
        """What each `memcpy`, `memmove` and `memset` moves at a time."""
        self._accesses: dict[int | None, list[_Access]] = defaultdict(list)
        self._taken: set[str] = set()
        self.numbers = {
            name: self.parameter(name) for name in function.parameters if function.types[name] is not POINTER
        }
        """The parameter for each argument that is a number."""
        for each in function.instructions():
            if each.opcode in ("load", "store"):
                self._note_access(each)
        for each in function.instructions():
            if each.opcode in ("memcpy", "memmove", "memset"):
                self._note_transfer(each)
        for index, space in enumerate(self.spaces):
            self._choose_lanes(space, self._accesses[index])

    def reach(self, pointer: Operand) -> Reach:
        return Reach.of(self._points_to.of(pointer))

    def step(self, reach: Reach) -> int:
        """The bytes that a pointer's run-time index counts, or 0 if it needs none."""
        if reach.space is None or not reach.offsets.period:
            return 0
        return math.gcd(reach.offsets.period, self.spaces[reach.space].unit)

    def parameter(self, variable: str, suffix: str = "") -> str:
        """A name for a parameter that no other has."""
        stem = _plain(variable) + suffix
        name = next(n for count in itertools.count() if (n := f"{stem}_{count}" if count else stem) not in self._taken)
        self._taken.add(name)
        return name

    def _source_name(self, variable: str) -> str:
        """Clang only numbers a loaded pointer, but names the field or the global that it comes from."""
        while re.match(r"%(\d|<|arrayidx|add\.ptr)", variable) and (each := self._definitions.get(variable)):
            if not each.operands[0].name or each.opcode == "alloca":
                break
            variable = each.operands[0].name
        return variable

    def _note_access(self, each: Instruction) -> None:
        reach, writes = self.reach(each.operands[-1]), each.opcode == "store"
        self._accesses[reach.space].append(_Access(each, each.type, reach.offsets, writes))
        if each.type is POINTER:
            held = self.reach(each.operands[0] if writes else Operand(POINTER, each.result))
            if held.space is not None:
                space = self.spaces[held.space]
                space.unit = math.gcd(
                    space.unit, held.offsets.first, held.offsets.period, 16 * (not held.offsets.period)
                )

    def _note_transfer(self, each: Instruction) -> None:
        reaches = [self.reach(operand) for operand in each.operands if operand.type is POINTER]
        places = (number for reach in reaches for number in (reach.offsets.first, self.step(reach)))
        widest = math.gcd(8, self._multiple(each.operands[2]), *places)
        nearby = (
            access.type
            for reach in reaches
            for access in self._accesses[reach.space]
            if access.offsets.overlaps(access.type.size, reach.offsets, int(each.operands[2].number or 1 << 32))
        )
        fitting = (kind for kind in nearby if kind is not POINTER and kind.size <= widest)
        element = self.elements[each] = next(fitting, integer(min(widest, INT.size)))
        length = int(each.operands[2].number or 0)
        distances = range(0, length, element.size) if length <= 16 * element.size else ()
        for place, reach in enumerate(reaches):
            touched = [reach.offsets.moved(distance) for distance in distances]
            for offsets in touched or [reach.offsets.moved(0, element.size)]:
                self._accesses[reach.space].append(_Access(each, element, offsets, place == 0))

    def _multiple(self, operand: Operand) -> int:
        """A number whose powers of two divide the operand."""
        if operand.name is None:
            return int(operand.number or 0)
        match self._definitions.get(operand.name):
            case Instruction(opcode="mul", operands=operands):
                return math.prod(map(self._multiple, operands))
            case Instruction(opcode="add" | "sub" | "sext" | "zext", operands=operands):
                return math.gcd(*map(self._multiple, operands))
            case Instruction(opcode="shl", operands=[value, count]):
                return self._multiple(value) << int(count.number or 0)
            case Instruction(opcode="ptrtoint", operands=[pointer]):
                reach = self.reach(pointer)
                return math.gcd(reach.offsets.first, self.step(reach))
        return 1

    def _choose_lanes(self, space: Space, accesses: list[_Access]) -> None:
        def alignment(access: _Access) -> int:
            period = access.offsets.period
            return math.gcd(access.type.size, access.offsets.first, period, space.unit if period else 0)

        distinct = {(a.type, a.offsets, a.writes, a.instruction.typing): a for a in accesses}.values()
        numbers = [access for access in distinct if access.type is not POINTER]
        for pointer in (access for access in distinct if access.type is POINTER):
            untyped = (access for access in numbers if access.instruction.typing is Typing.ANY)
            clash = next((access for access in untyped if _conflict(pointer, access)), None)
            if clash or alignment(pointer) < POINTER.size:
                raise UnsupportedError(
                    "memory that holds a pointer is also used as bytes, or is not aligned",
                    (clash or pointer).instruction.location,
                    notes=[f"the pointer is accessed at {pointer.instruction.location}"],
                    hint="assign the pointers one by one, and keep them out of unions and packed structs",
                )
        misaligned = any(alignment(access) < access.type.size for access in numbers)
        if misaligned or any(_conflict(*pair) for pair in itertools.combinations(numbers, 2)):
            space.grain = integer(min(map(alignment, numbers)))
        kinds = dict.fromkeys(a.type if a.type is POINTER else space.grain or a.type for a in distinct)
        space.lanes = {kind: self.parameter(space.name, f".{kind.name}" * (len(kinds) > 1)) for kind in kinds}


def _conflict(a: _Access, b: _Access) -> bool:
    if a.type == b.type or not (a.writes or b.writes) or a.instruction.typing is b.instruction.typing is Typing.MEMBER:
        return False
    return a.offsets.overlaps(a.type.size, b.offsets, b.type.size)


def _plain(variable: str) -> str:
    return variable[1:].strip('"<>.')
