"""What a kernel's masks make of the far end of an axis, so that the axis can stop where the tensors do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Call, Expr, Ranges, ceil_div, less
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.indices import guards_of, negation
from tilewright.mesh.analysis.nest import Nest, Node, apply, reachable
from tilewright.mesh.analysis.simplify import fold, identity_of, neutral_term, simplify


class Tail:
    """The values that are constant wherever the variables are within some ranges."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._values: dict[Node, float | None] = {}

    @staticmethod
    def of(nest: Nest, axis: str, limit: int) -> Tail:
        """Wherever an axis is at `limit` or beyond."""
        return Tail({**nest.ranges, axis: (limit, max(limit, nest.extents[axis] - 1))})

    def excludes(self, guards: tuple[Expr, ...]) -> bool:
        return any(guard.range(self._ranges)[0] >= 0 for guard in guards)

    def is_neutral(self, node: n.Dot | n.Reduce) -> bool:
        """Whether the tail adds nothing to a dot or a reduction."""
        if isinstance(node, n.Dot):
            return 0 in (self.value(node.lhs), self.value(node.rhs))
        return self.value(node.operand) == identity_of(node.primitive, node.dtype)

    def value(self, root: Node) -> float | None:
        for node in reachable([root]):
            if node not in self._values:
                self._values[node] = self._value(node)
        return self._values[root]

    def _value(self, node: Node) -> float | None:
        match node:
            case n.Constant(value):
                return value
            case n.Index(index) if not node.dtype.is_float:
                low, high = index.range(self._ranges)
                return low if low == high else None
            case n.Load() if self.excludes(node.guards):
                return node.other
            case n.Apply(primitive, operands):
                values = [self._values[operand] for operand in operands]
                if primitive == "select" and (values[0] is not None or values[1] == values[2]):
                    return values[1 if values[0] else 2]
                known = [n.Constant(v, dtype=o.dtype) for v, o in zip(values, operands, strict=True) if v is not None]
                if len(known) == len(operands):
                    return fold(primitive, known, node.dtype)
                # The other operand is finite wherever the kernel's own result is.
                if primitive in ("mul", "and") and 0 in values:
                    return 0
                if (primitive == "sub" and values[0] == -math.inf) or (primitive == "add" and -math.inf in values):
                    return -math.inf
        return None


class Beyond(Tail):
    """The same wherever none of some facts is negative. Those may tie several variables together."""

    def __init__(self, nest: Nest, facts: Sequence[Expr]) -> None:
        super().__init__(nest.ranges)
        self._facts = facts
        self._variables = frozenset[str]().union(*(fact.variables for fact in facts))

    def excludes(self, guards: tuple[Expr, ...]) -> bool:
        for guard, fact in ((guard, fact) for guard in guards for fact in self._facts):
            steps = dict(guard.terms)
            factors = {steps[atom] // step for atom, step in fact.terms if steps.get(atom, 0) * step > 0}
            if super().excludes(tuple(guard - fact * factor for factor in factors)):
                return True
        return False

    def same(self, node: Node) -> Node:
        """The earliest value that this one merely repeats."""
        if isinstance(node, n.Apply) and node.primitive in ("add", "mul", "min", "max"):
            for kept, other in (node.operands, node.operands[::-1]):
                if self.value(other) == identity_of(node.primitive, node.dtype):
                    return self.same(kept)
        elif isinstance(node, n.Apply) and node.primitive == "select":
            condition = self.value(node.operands[0])
            return node if condition is None else self.same(node.operands[1 if condition else 2])
        return node

    def _value(self, node: Node) -> float | None:
        match node:
            case n.Index(index) if node.dtype is DType.BOOL:
                if self.excludes(tuple(guards_of(index))):
                    return 0
                return 1 if self.excludes(tuple(guards_of(negation(index)))) else None
            case n.Dot() | n.Reduce() if self._variables.isdisjoint(node.over) and self.is_neutral(node):
                return neutral_term(node)
            case n.Apply("sub", (lhs, rhs)) if self.same(lhs) is self.same(rhs) and isinstance(lhs, n.Carried):
                return 0
        return super()._value(node)


def drop_hidden_padding(nest: Nest, vector: Sequence[str]) -> Nest:
    """Let a load leave garbage where its guard fails, if a select replaces all that comes of it there.

    Attention's keys are such: the scores beyond the length are masked anyway, and padding is slow.
    """

    def is_hidden(load: n.Load, guard: Expr) -> bool:
        tail, spoilt = Beyond(nest, [guard]), set[Node]([load])
        for node in nest.nodes:
            if spoilt.isdisjoint(node.inputs):
                continue
            if isinstance(node, n.Apply) and node.primitive == "select" and isinstance(node.operands[0], n.Index):
                condition = tail.value(node.operands[0])
                if condition is not None and node.operands[1 if condition else 2] not in spoilt:
                    continue
            if not isinstance(node, n.Apply | n.Dot | n.Reduce) or not guard.variables.isdisjoint(node.binds):
                return False
            spoilt.add(node)
        return True

    relaxed: dict[Node, Node] = {}
    for load in nest.all(n.Load):
        summed = (guard for guard in load.guards if guard.variables & (nest.bound | nest.counters))
        if not load.order and (hidden := [g for g in summed if g.is_affine_in(*vector) and is_hidden(load, g)]):
            guards = tuple(guard for guard in load.guards if guard not in hidden)
            relaxed[load] = load.but(guards=guards, assumed=(*load.assumed, *hidden))
    return nest.rewrite(substitutes=relaxed) if relaxed else nest


def _cuts(nest: Nest, axis: str) -> list[int]:
    """The points at which a guard on this axis alone starts to fail."""
    guards = [guard for access in nest.all(n.Access) for guard in access.guards]
    for total in nest.sums():
        guards += [
            atom.arguments[0] for atom, _ in total.terms if isinstance(atom, Call) and atom.function == "negative"
        ]
    bounds = set()
    for guard in guards:
        if (step := guard.coefficient(axis)) > 0 and guard.is_affine_in(axis):
            bounds.add(ceil_div(-guard.without(axis).range(nest.ranges)[0], step))
    return sorted(bound for bound in bounds if 0 < bound < nest.extents[axis])


def shrink_axes(nest: Nest) -> Nest:
    """Cut each axis where nothing beyond is stored or summed. An axis that is summed over keeps whole tiles."""
    extents = dict(nest.extents)
    for axis in nest.axes:
        binders = [node for node in nest.nodes if axis in node.binds]
        effects = [node for node in nest.nodes if isinstance(node, n.Store | n.Message) and axis in node.free]
        for limit in () if axis in nest.placed else _cuts(nest, axis):
            tail = Tail.of(nest, axis, limit)
            unused = all(_is_unused(binder, tail) for binder in binders)
            if unused and all(tail.excludes(effect.guards) for effect in effects):
                extents[axis] = min(ceil_div(limit, TILE) * TILE, extents[axis]) if binders else limit
                break
    return nest if extents == nest.extents else simplify(replace(nest, extents=extents))


def _is_unused(binder: Node, tail: Tail) -> bool:
    if isinstance(binder, n.Scan):
        return not binder.total
    return isinstance(binder, n.Dot | n.Reduce) and tail.is_neutral(binder)


def fill_tiles(nest: Nest, axis: str) -> Nest:
    """Make a vector axis that is summed over a whole number of tiles, with nothing but neutral values in its tail."""
    limit = nest.extents[axis]
    padded = ceil_div(limit, TILE) * TILE
    guard = Expr.of(axis) - limit
    nest = replace(nest, extents={**nest.extents, axis: padded})

    def guarded(node: Node) -> Node:
        if isinstance(node, n.Access | n.Message) and axis in node.free:
            return node.but(guards=(*node.guards, guard))
        return node

    if padded > limit:
        nest = nest.rewrite(guarded)
    # The matrix unit multiplies garbage by zero too, so it is not enough that one operand is masked.
    cuts = [cut for cut in (*_cuts(nest, axis), limit) if cut < padded]

    def neutral(node: Node) -> Node:
        if isinstance(node, n.Reduce) and axis in node.over and padded > limit:
            return node.but(operand=_masked(node.operand, identity_of(node.primitive, node.dtype), nest, axis, limit))
        if isinstance(node, n.Dot) and axis in node.over:
            cut = next((cut for cut in cuts if cut == limit or Tail.of(nest, axis, cut).is_neutral(node)), None)
            if cut is not None:
                return node.but(lhs=_masked(node.lhs, 0, nest, axis, cut), rhs=_masked(node.rhs, 0, nest, axis, cut))
        return node

    return nest.rewrite(neutral) if cuts else nest


def _masked(value: Node, identity: float, nest: Nest, axis: str, limit: int) -> Node:
    if Tail.of(nest, axis, limit).value(value) == identity:
        return value
    is_private = len(nest.users.get(value, ())) == 1
    if isinstance(value, n.Load) and not value.order and value.other == identity and is_private:
        return value.but(guards=(*value.guards, Expr.of(axis) - limit))
    inside = n.Index(less(Expr.of(axis), limit), dtype=DType.BOOL, location=value.location)
    return apply("select", inside, value, n.Constant(identity, dtype=value.dtype))
