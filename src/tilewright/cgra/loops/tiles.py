"""Tiles as loops over their elements.

    %t = add(load(%x, iota), 1); store(%y, iota, %t)     =>     for i: y[i] = x[i] + 1

A tile is a recipe for any one element, followed in the loops of whatever uses it. It gets a memory of its own only if
it must: a product, a reduction or a scan, a value that a loop carries, and what is loaded from a memory that changes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from tilewright.cgra.loops.nest import Access, Carry, Loop, Memory, Statement, counter_for
from tilewright.cgra.loops.values import TRUE, Value, make, variable, word
from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType

Index = tuple[Value, ...]
Combine = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]
ZERO = word(0, DType.I32)


@dataclass(frozen=True, eq=False)
class Tile:
    shape: tuple[int, ...]
    dtype: DType
    recipe: Callable[[Index], Value]
    memory: Memory | None = None
    """Where it lies in row-major order, if the recipe only reads that."""
    depth: int = 0
    """How many recipes its own follows in a row."""


Item = Value | Tile


class Emitter:
    """Appends statements to the block under construction."""

    def __init__(self) -> None:
        self.body: list[Statement] = []
        self.loops = 0
        self.guard = TRUE
        self.location: Location | None = None
        self._elements: dict[tuple[Tile, Index], Value] = {}

    def at(self, item: Item, index: Index) -> Value:
        if isinstance(item, Value):
            return item
        if (item, index) not in self._elements:
            value = item.recipe(index)
            self._elements[item, index] = value
        return self._elements[item, index]

    def load(self, memory: Memory, offset: Value, guard: Value = TRUE) -> Value:
        value = variable(memory.name, memory.dtype)
        self.body.append(Access(False, memory, offset, value, guard, self.location))
        return value

    def store(self, tile: Tile, index: Index, value: Value) -> None:
        assert tile.memory is not None
        self.body.append(Access(True, tile.memory, _offset(index, tile.shape), value, self.guard, self.location))

    @contextmanager
    def loop(self, trips: int, carries: Sequence[Carry] = ()) -> Iterator[Value]:
        """`carries` are read at its end."""
        outer, self.body, self.loops = (self.body, self.guard, self._elements), [], self.loops + 1
        count, name = word(trips, DType.I64), (self.loops,)
        counter = counter_for(count)
        self.guard, self._elements = TRUE, dict(self._elements)
        yield counter
        body, (self.body, self.guard, self._elements) = tuple(self.body), outer
        self.body.append(Loop(counter, count, tuple(carries), body, name, self.location, self.guard, reassociates=True))

    @contextmanager
    def over(self, shape: Sequence[int]) -> Iterator[Index]:
        """Elements that were worked out before may have changed since."""
        self._elements = {}
        if not shape:
            yield ()
        elif shape[0] == 1:
            with self.over(shape[1:]) as rest:
                yield (ZERO, *rest)
        else:
            with self.loop(shape[0]) as counter, self.over(shape[1:]) as rest:
                yield (counter, *rest)

    def view(self, memory: Memory, shape: tuple[int, ...]) -> Tile:
        return Tile(shape, memory.dtype, lambda index: self.load(memory, _offset(index, shape)), memory)

    def room(self, shape: tuple[int, ...], dtype: DType) -> Tile:
        return self.view(Memory("tile", dtype, prod(shape), internal=True), shape)

    def copy(self, source: Tile, target: Tile | None = None) -> Tile:
        target = target or self.room(source.shape, source.dtype)
        with self.over(source.shape) as index:
            self.store(target, index, self.at(source, index))
        return target

    def stored(self, tile: Tile) -> Tile:
        return tile if tile.memory else self.copy(tile)

    def settle(self, tile: Tile) -> Item:
        """A scalar is worked out at once."""
        if tile.shape:
            return tile
        with self.over(()) as index:
            return self.at(tile, index)

    def assign(self, targets: Sequence[Tile], sources: Sequence[Tile]) -> None:
        """All at once, though the sources may read the targets."""
        changing = {target.memory for target in targets}
        pairs = [
            (target, source)
            for target, source in zip(targets, sources, strict=True)
            if source.memory is not target.memory
        ]
        safe = [source if source.memory and source.memory not in changing else self.copy(source) for _, source in pairs]
        for (target, _), source in zip(pairs, safe, strict=True):
            self.copy(source, target)

    def add_product(self, total: Tile, lhs: Tile, rhs: Tile) -> None:
        """The factors are laid out first, so that the product's own loops are affine whatever their addresses."""
        lhs, rhs, kind = self.stored(lhs), self.stored(rhs), "f" * total.dtype.is_float
        with self.over((*total.shape, lhs.shape[-1])) as (*batch, row, column, inner):
            product = make(f"{kind}mul", self.at(lhs, (*batch, row, inner)), self.at(rhs, (*batch, inner, column)))
            self.store(total, (*batch, row, column), make(f"{kind}add", self.at(total, (*batch, row, column)), product))

    def fold(
        self, inputs: Sequence[Tile], axis: int, combine: Combine, neutral: Value | None, *, scans: bool, reverse: bool
    ) -> list[Tile]:
        """A reduction, or with `scans` each of its steps. Without `neutral` it starts from the first element."""
        shape, length = inputs[0].shape, inputs[0].shape[axis]
        kept = (*shape[:axis], *shape[axis + 1 :])
        outputs, start = [self.room(shape if scans else kept, each.dtype) for each in inputs], int(neutral is None)
        with self.over(kept) as index:

            def place(step: Value) -> Index:
                along = make("sub", word(length - 1, DType.I32), step) if reverse else step
                return *index[:axis], along, *index[axis:]

            def keep(at: Index, values: Sequence[Value]) -> None:
                for output, value in zip(outputs, values, strict=True):
                    self.store(output, at, value)

            totals: Sequence[Value] = [neutral] if neutral else [self.at(each, place(ZERO)) for each in inputs]
            if scans and start:
                keep(place(ZERO), totals)
            if length > start:
                carries: list[Carry] = []
                with self.loop(length - start, carries) as step:
                    at, held = place(make("add", step, start)), [variable("total", each.dtype) for each in inputs]
                    nexts = combine(held, [self.at(each, at) for each in inputs])
                    if scans:
                        keep(at, nexts)
                    carries += [
                        Carry(own, first, value, value, variable("total", own.dtype))
                        for own, first, value in zip(held, totals, nexts, strict=True)
                    ]
                totals = [carry.result for carry in carries]
            if not scans:
                keep(index, totals)
        return outputs


def _offset(index: Index, shape: Sequence[int]) -> Value:
    offset = ZERO
    for place, size in zip(index, shape, strict=True):
        offset = make("add", make("mul", offset, size), place)
    return offset
