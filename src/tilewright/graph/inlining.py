"""Puts a node's formula in the place of a read of it. All fusion is this."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.graph.nodes import Formula, Node
from tilewright.graph.terms import Axis, Holds, Read, Term, axes_in, rewrite
from tilewright.ir.index import Call, Expr


@dataclass
class Inliner:
    """Axes are named after their extents, and take the first name that is free. So the row that a softmax sums over
    is the same axis as the row that it divides, and what both use is one term."""

    tiled: bool
    formulas: Mapping[Node, Formula] = field(default_factory=dict)
    """Those that stand in for their nodes' own."""
    splits: dict[str, int] = field(default_factory=dict)
    """The axes that stand as an outer and an inner one, each with the extent of the inner."""

    def formula(self, node: Node) -> Formula:
        formula = self.formulas.get(node) or (self.tiled and node.on_tiles) or node.formula
        assert formula
        return formula

    def fresh(self, extents: Iterable[int], beside: Sequence[Expr] = ()) -> list[Expr]:
        taken, indices = {axis.partition(".")[0] for axis in axes_in(beside)}, []
        for extent in extents:
            name = next(name for count in itertools.count() if (name := f"a{extent}_{count}") not in taken)
            taken.add(name)
            indices.append(self._index(Axis(extent, name)))
        return indices

    def _index(self, axis: Axis) -> Expr:
        if not (size := self.splits.get(axis)):
            return axis.index
        return self._index(Axis(axis.extent // size, f"{axis}.{size}a")) * size + self._index(
            Axis(size, f"{axis}.{size}b")
        )

    def element(self, node: Node, indices: Sequence[Expr], read: Callable[[Read], Term] = lambda term: term) -> Term:
        """A node's element, with `read` of each element that it reads."""
        formula = self.formula(node)
        bound = list(dict.fromkeys(axis for reduction in formula.reductions for axis in reduction.axes))
        places = (*indices, *self.fresh((axis.extent for axis in bound), indices))
        values: dict[str, Expr] = dict(zip((*formula.axes, *bound), places, strict=True))

        def visit(term: Term) -> Term:
            return read(term) if isinstance(term, Read) and term.source in formula.reads else term

        return rewrite(formula.term, values, visit)

    def split_divisions(self, term: Term) -> bool:
        """Before: `x[i // 8, i % 8]`. After: `x[outer, inner]`. Returns whether the term should be made again."""
        sums = (total for part in term.walk() for index in part.expressions for total in index.sums())
        for atom in (atom for total in sums for atom, _ in total.terms):
            if isinstance(atom, Call) and atom.function in ("div", "rem"):
                dividend, divisor = atom.arguments
                for axis, step in dividend.terms:
                    size, rest = divmod(divisor.constant, step)
                    if isinstance(axis, Axis) and not rest and 1 < size < axis.extent and axis.extent % size == 0:
                        self.splits[axis] = size
                        return True
        return False

    def split_seams(self, term: Term, tile: int) -> bool:
        """Before: `select(i < 32, x[i + 32], x[i - 32])`. After: the same over halves, each all inside or outside."""
        for part in term.walk() if self.tiled else ():
            for guard in part.guards if isinstance(part, Holds) else ():
                match guard.terms:
                    case [(Axis() as axis, 1 | -1 as step)]:
                        size = math.gcd(guard.constant + (step < 0), axis.extent)
                        if size % tile == 0 and size < axis.extent:
                            self.splits[axis] = size
                            return True
        return False
