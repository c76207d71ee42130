"""Tiles have at most 32 bits an element, so a 64-bit integer that must wait in one waits as two words.

Its arithmetic is scalar code, which has 64-bit values. Most are indices that were widened, and cost next to nothing.
"""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import replace
from functools import cache

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Range
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node, apply

_WIDE, _WORD = DType.I64, DType.I32
_ORDERS = ("lt", "le", "gt", "ge")
_BOUNDED = ("add", "sub", "mul", "min", "max", "select", "eq", "ne", *_ORDERS)


def words_of(number: int) -> tuple[int, int]:
    """The low and the high one, as signed numbers."""
    return (number + 2**31) % 2**32 - 2**31, ((number >> 32) + 2**31) % 2**32 - 2**31


def split_words(nest: Nest) -> Nest:
    if all(node.dtype is not _WIDE for node in nest.nodes):
        return nest
    nest = nest.rewrite(_Narrower(nest).visit)
    splitter = _Splitter(nest)
    result = nest.rewrite(splitter.visit)
    return replace(result, body=splitter.effects(result.body))


class _Narrower:
    """Does in 32 bits, and widens afterwards, the arithmetic whose bounds show that it fits them."""

    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._bounds: dict[Node, Range] = {}

    def visit(self, node: Node) -> Node:
        if isinstance(node, n.Apply | n.Reduce) and node.primitive in _BOUNDED and node.inputs[-1].dtype is _WIDE:
            operands = [self._narrow(operand) if operand.dtype is _WIDE else operand for operand in node.inputs]
            if len(narrow := tuple(filter(None, operands))) == len(operands):
                parts = {"operands": narrow} if isinstance(node, n.Apply) else {"operand": narrow[0]}
                if node.dtype is DType.BOOL:
                    return node.but(**parts)
                if found := self._within(node.but(dtype=_WORD, **parts), self._reach(node, narrow)):
                    return apply("cast", found, dtype=_WIDE)
        return node

    def _within(self, node: Node, bounds: Range) -> Node | None:
        self._bounds[node] = bounds
        return node if _WORD.limits[0] <= bounds[0] and bounds[1] <= _WORD.limits[1] else None

    def _narrow(self, node: Node) -> Node | None:
        match node:
            case n.Constant(value):
                return self._within(node.but(dtype=_WORD), (int(value), int(value)))
            case n.Index(value):
                return self._within(node.but(dtype=_WORD), value.range(self._nest.ranges))
            case n.Apply("cast", (source,)) if source.dtype is _WORD:
                return source if source in self._bounds else self._within(source, _WORD.limits)
            case n.Apply("ucast", (source,)) if source.dtype is DType.BOOL:
                return self._within(node.but(dtype=_WORD), (0, 1))
        return None

    def _reach(self, node: n.Apply | n.Reduce, operands: tuple[Node, ...]) -> Range:
        sides = [self._bounds[operand] for operand in operands[-2:]]
        if isinstance(node, n.Reduce):
            count = math.prod(self._nest.extents[axis] for axis in node.over) if node.primitive == "add" else 1
            return min(sides[0][0], 0) * count, max(sides[0][1], 0) * count
        combine = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}.get(node.primitive)
        ends = [*itertools.starmap(combine, itertools.product(*sides))] if combine else [*sides[0], *sides[1]]
        return min(ends), max(ends)


class _Splitter:
    """The high word of a loop's carried value is numbered after all those that the loop had."""

    def __init__(self, nest: Nest) -> None:
        self._nest, self._pairs = nest, dict[Node, tuple[Node, Node]]()
        self._wide = {loop.counter: [c.number for c in loop.carried if c.dtype is _WIDE] for loop in nest.all(n.Loop)}
        self._counts = {loop.counter: len(loop.carried) for loop in nest.all(n.Loop)}
        self.words = cache(self._words)

    def visit(self, node: Node) -> Node:
        if isinstance(node, n.Loop):
            return self._loop(node)
        match node:
            case n.Apply(name, (left, right)) if left.dtype is _WIDE and name in ("eq", "ne", *_ORDERS):
                is_outer = all((node.free - side.free).intersection(self._nest.axes) for side in (left, right))
                return self._compared(node, self.words(left), self.words(right)) if is_outer else node
            case _ if node.dtype is not _WIDE:
                is_narrowing = isinstance(node, n.Apply) and node.primitive == "cast" and node.dtype is _WORD
                return self.words(node.inputs[0])[0] if is_narrowing and node.inputs[0].dtype is _WIDE else node
            case n.Carried(counter, number) | n.Result(n.Loop(counter), number):
                high = self._counts[counter] + self._wide[counter].index(number)
                return self._joined(node.but(dtype=_WORD), node.but(dtype=_WORD, number=high))
            case n.Relabel(operand):
                return self._joined(*(node.but(operand=word, dtype=_WORD) for word in self.words(operand)))
            case n.Reduce(primitive, operand, over):
                combined = (apply(primitive, *(n.Parameter(side, dtype=_WIDE) for side in range(2))),)
                for axis in over:
                    size, where = self._nest.extents[axis], node.location
                    operand = self.visit(n.Scan((operand,), axis, size, combined, 0, True, dtype=_WIDE, location=where))
                return operand
            case n.Scan() | n.Load() if isinstance(node, n.Scan) or node.order:
                return self._joined(*(n.Word(node, half, dtype=_WORD, location=node.location) for half in range(2)))
        return node

    def _compared(self, node: n.Apply, left: tuple[Node, Node], right: tuple[Node, Node]) -> Node:
        """Where a row meets a column, scalar code splits each side, and the vector unit compares all the pairs."""

        def compare(name: str, half: int) -> Node:
            return node.but(primitive=name, operands=(left[half], right[half]))

        name = node.primitive
        if name not in _ORDERS:
            return apply("and" if name == "eq" else "or", compare(name, 0), compare(name, 1))
        return apply("select", compare("eq", 1), compare(f"u{name}", 0), compare(name, 1))

    def effects(self, body: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(part for effect in body for part in self._pairs.get(effect, (effect,)))

    def _loop(self, loop: n.Loop) -> n.Loop:
        def spread(values: tuple[Node, ...]) -> tuple[Node, ...]:
            pairs = {number: self.words(values[number]) for number in self._wide[loop.counter]}
            lows = (pairs[number][0] if number in pairs else value for number, value in enumerate(values))
            return (*lows, *(high for _, high in pairs.values()))

        parts = {name: spread(getattr(loop, name)) for name in ("carried", "initial", "following")}
        return loop.but(body=self.effects(loop.body), **parts)

    def _joined(self, low: Node, high: Node) -> Node:
        shifted = apply("shl", apply("cast", high, dtype=_WIDE), n.Constant(32, dtype=_WIDE))
        self._pairs[whole := apply("or", shifted, apply("ucast", low, dtype=_WIDE))] = low, high
        return whole

    def _words(self, node: Node) -> tuple[Node, Node]:
        match node:
            case _ if node in self._pairs:
                return self._pairs[node]
            case n.Constant(value):
                low, high = words_of(int(value))
                return node.but(value=low, dtype=_WORD), node.but(value=high, dtype=_WORD)
            case n.Index(index) if 0 <= (bounds := index.range(self._nest.ranges))[0] <= bounds[1] < 2**31:
                return node.but(dtype=_WORD), n.Constant(0, dtype=_WORD)
            case n.Apply("cast", (narrow,)) if narrow.dtype is _WORD:
                return narrow, apply("shr", narrow, n.Constant(31, dtype=_WORD))
            case n.Apply("select", (condition, *sides)):
                pairs = zip(*map(self.words, sides), strict=True)
                first, second = (apply("select", condition, *pair, location=node.location) for pair in pairs)
                return first, second
        upper = apply("shr", node, n.Constant(32, dtype=_WIDE))
        return apply("cast", node, dtype=_WORD), apply("cast", upper, dtype=_WORD)
