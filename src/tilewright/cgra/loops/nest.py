"""Statements: loads, stores and loops. Branches are gone; each statement has a guard, and values merge by `select`.

A statement whose guard is false leaves its results undefined. A load from outside its memory is harmless.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.cgra.graph import Banks
from tilewright.cgra.loops.values import FALSE, TRUE, Value, make, variable, walk, word
from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div

MOST_TRIPS = 1 << 25
"""How often a `while` loop may repeat before it is taken never to end."""
MOST_HOST_TRIPS = 1 << 20
"""The same for one that the host runs, because it holds other loops."""

Rewrite = Callable[[Value], Value]
_ZERO = word(0, DType.I32)


@dataclass(frozen=True, eq=False)
class Memory:
    """Elements in DRAM: one of the launch's memories, or else the compiler's own."""

    name: str
    dtype: DType
    size: int
    temporary: bool = False
    """Whether nothing reads it before it is written, nor after the loops that use it."""
    internal: bool = False
    """Whether it is the compiler's own, so that its contents matter neither before the launch nor after it."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Room in the scratchpad for part of a memory. `origin` counts elements from the start of its banks."""

    memory: Memory
    size: int
    banks: Banks
    origin: int

    @property
    def name(self) -> str:
        return f"{self.memory.name}@{self.banks.group}.{self.banks.first}"

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    def overlaps(self, other: Buffer, word_bytes: int) -> bool:
        (a, b), (c, d) = self._rows(word_bytes), other._rows(word_bytes)
        return self.banks.meets(other.banks) and a < d and c < b

    def _rows(self, word_bytes: int) -> tuple[int, int]:
        element, row = self.dtype.numpy.itemsize, self.banks.count * word_bytes
        return self.origin * element // row, ceil_div((self.origin + self.size) * element, row)


Space = Memory | Buffer


@dataclass(frozen=True, eq=False)
class Access:
    """A store of `value`, or a load that defines it."""

    stores: bool
    space: Space
    offset: Value
    value: Value
    guard: Value
    location: Location | None
    rare: bool = False
    """Whether it was moved into a pipeline from around it. Such a load's value lasts until the next one."""


@dataclass(frozen=True, eq=False)
class Carry:
    variable: Value
    initial: Value
    next: Value
    final: Value
    """What `result` takes from the last trip. With no trips it takes `initial`."""
    result: Value
    level: int = 1
    """In a pipeline: it starts again whenever this many of the innermost loops do."""

    def rewritten(self, rewrite: Rewrite) -> Carry:
        return replace(self, initial=rewrite(self.initial), next=rewrite(self.next), final=rewrite(self.final))


@dataclass(frozen=True)
class Aim:
    """What the search expects of an innermost loop that it has transformed."""

    ii: int
    joins: int
    copies: int
    """The source's iterations in each of its own."""


@dataclass(frozen=True, eq=False)
class Loop:
    """Counts from 0. Without `trips`, it ends after the first trip in which `proceed` is false."""

    counter: Value
    trips: Value | None
    carries: tuple[Carry, ...]
    body: Body
    name: tuple[int, ...]
    """The source loop's number, and then which half it is of each split."""
    location: Location | None
    guard: Value = TRUE
    proceed: Value = TRUE
    may_not_end: bool = False
    """If so, it runs even where nothing needs its results, so that an endless one is diagnosed."""
    alternates: bool = False
    """Whether the host runs it, and gives the array each trip's work in parts."""
    reassociates: bool = False
    """Whether its floating-point reductions may be bracketed in any way."""
    is_tile: bool = False
    """Whether each trip's data are meant to be staged by themselves."""
    fused: tuple[int, ...] = ()
    """The other source loops whose work it has taken in."""
    aim: Aim | None = None

    @cached_property
    def defined(self) -> frozenset[Value]:
        """The variables that change from trip to trip."""
        return frozenset([self.counter, *(carry.variable for carry in self.carries), *defined(self.body)])

    @property
    def repeats(self) -> Value:
        """Whether it has any trips, if its guard holds."""
        return make("lt", word(0, DType.I64), self.trips) if self.trips else TRUE

    @property
    def is_innermost(self) -> bool:
        return not self.alternates and all(isinstance(statement, Access) for statement in self.body)


@dataclass(frozen=True, eq=False)
class Pipeline:
    """What one execute command runs: up to three loops, perfectly nested, each with at least one trip."""

    levels: tuple[Loop, ...]
    """From the outermost. Only their counters, trips and `proceed` count."""
    carries: tuple[Carry, ...]
    body: tuple[Access, ...]
    outputs: tuple[Carry, ...]
    """Only `result`, `final` and `initial` count: the last is for when `runs` is false."""
    runs: Value
    joins: int = 0
    """How many steps have been taken to move the code around the innermost loop into it."""

    @cached_property
    def defined(self) -> frozenset[Value]:
        own = [level.counter for level in self.levels] + [carry.variable for carry in self.carries]
        return frozenset([*own, *defined(self.body)])


@dataclass(frozen=True, eq=False)
class Transfer:
    """DMA of `rows` runs of `width` elements. They lie `pitch` apart in the memory and `room` apart in the buffer."""

    direction: str
    """`in`, `out`, or `claim` for a buffer that will be written throughout and so needs no filling."""
    buffer: Buffer
    start: Value
    rows: Value
    width: Value
    pitch: int
    room: int
    at: Value = _ZERO
    """Where in the buffer the first row goes."""
    aside: bool = False
    """Whether it moves the half of a ping-pong buffer that this trip of its loop does not use."""


Statement = Access | Loop | Pipeline | Transfer
Body = tuple[Statement, ...]


def counter_for(trips: Value | None) -> Value:
    return variable("i", DType.I32, (0, MOST_TRIPS if trips is None else min(max(trips.span[1] - 1, 0), 2**31 - 1)))


def statements(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop | Pipeline):
            yield from statements(statement.body)


def accesses(body: Sequence[Statement]) -> Iterator[Access]:
    return (statement for statement in statements(body) if isinstance(statement, Access))


def defined(body: Sequence[Statement]) -> Iterator[Value]:
    for statement in body:
        if isinstance(statement, Access) and not statement.stores:
            yield statement.value
        elif isinstance(statement, Loop | Pipeline):
            yield from statement.defined
            yield from (c.result for c in (statement.carries if isinstance(statement, Loop) else statement.outputs))


def operands(statement: Statement) -> list[Value]:
    """The values that a statement itself uses, apart from those of the statements in it."""
    match statement:
        case Access():
            return [statement.offset, statement.guard, *[statement.value] * statement.stores]
        case Transfer():
            return [statement.start, statement.rows, statement.width, statement.at]
        case Loop():
            carried = [value for each in statement.carries for value in (each.initial, each.next, each.final)]
            return [statement.guard, statement.trips or statement.proceed, *carried]
    return [
        *(statement.runs, *(level.trips or level.proceed for level in statement.levels)),
        *(value for carry in statement.carries for value in (carry.initial, carry.next)),
        *(value for output in statement.outputs for value in (output.initial, output.final)),
    ]


def use_counts(statement: Statement) -> Counter[Value]:
    """How often each value is an operand, of a statement or of another value, anywhere within a statement."""
    roots = [value for each in statements([statement]) for value in operands(each)]
    return Counter([*roots, *(arg for value in walk(roots) for arg in value.args)])


def free_variables(body: Sequence[Statement]) -> set[Value]:
    used = set[Value]().union(*(value.variables for each in statements(body) for value in operands(each)))
    return used - set(defined(body))


def rewritten_access(access: Access, rewrite: Rewrite) -> Access:
    value = rewrite(access.value) if access.stores else access.value
    return replace(access, offset=rewrite(access.offset), guard=rewrite(access.guard), value=value)


def rewritten_loop(loop: Loop, rewrite: Rewrite) -> Loop:
    return replace(
        loop,
        trips=loop.trips and rewrite(loop.trips),
        carries=tuple(carry.rewritten(rewrite) for carry in loop.carries),
        body=rewritten(loop.body, rewrite),
        guard=rewrite(loop.guard),
        proceed=rewrite(loop.proceed),
    )


def rewritten(body: Sequence[Statement], rewrite: Rewrite) -> Body:
    """Loops and accesses with every operand rewritten."""
    assert all(isinstance(each, Access | Loop) for each in body)
    return tuple(
        rewritten_loop(each, rewrite) if isinstance(each, Loop) else rewritten_access(each, rewrite)
        for each in body
        if isinstance(each, Access | Loop)
    )


def with_accesses(body: Body, changes: Mapping[Statement, Access]) -> Body:
    return tuple(
        replace(e, body=with_accesses(e.body, changes)) if isinstance(e, Loop) else changes.get(e, e) for e in body
    )


def pruned(body: Body, kept_values: Iterable[Value] = ()) -> Body:
    """Without the loads, carried values and loops that no store depends on, nor any of `kept_values`."""
    live = set(kept_values)
    while True:
        before, kept = len(live), _needed(body, live)
        if len(live) == before:
            return kept


def _needed(body: Sequence[Statement], live: set[Value]) -> Body:
    kept: list[Statement] = []
    for each in reversed(body):
        if isinstance(each, Access) and (each.guard is FALSE if each.stores else each.value not in live):
            continue
        if isinstance(each, Loop):
            wanted = [carry for carry in each.carries if not live.isdisjoint((carry.variable, carry.result))]
            each = replace(each, body=_needed(each.body, live), carries=tuple(wanted))
            if not each.carries and (each.guard is FALSE or not (each.body or each.may_not_end)):
                continue
        if isinstance(each, Pipeline):
            kept.append(_needed_part(each, live))
            continue
        live.update(*(value.variables for value in operands(each)))
        kept.append(each)
    return tuple(reversed(kept))


def _needed_part(pipeline: Pipeline, live: set[Value]) -> Pipeline:
    """A load's value is one of its outputs only if something outside uses it, since the host must wait for those."""
    pipeline = replace(pipeline, outputs=tuple(each for each in pipeline.outputs if each.result in live))
    inside: set[Value] = set()
    while True:
        before, carries = len(inside), tuple(carry for carry in pipeline.carries if carry.variable in inside)
        part = replace(pipeline, body=tuple(accesses(_needed(pipeline.body, inside))), carries=carries)
        inside.update(*(value.variables for value in operands(part)))
        if len(inside) == before:
            live |= inside - pipeline.defined
            return part
