"""Masks that depend only on positions: finding them, and dropping those that others imply."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from tilewright.graph.nodes import Formula, Node, index_from
from tilewright.graph.terms import (
    RANGES,
    Apply,
    Const,
    Datum,
    Holds,
    Index,
    Read,
    Term,
    apply,
    axes_in,
    holds,
    rewrite,
    select,
)
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr

_FAR = 1 << 26
"""A length beyond this compares with every position as this one does."""
_GUARDS: Mapping[str, tuple[int, int]] = {"lt": (1, 0), "le": (1, -1), "gt": (-1, 0), "ge": (-1, -1)}
"""`sign * (a - b) + offset` is negative where the comparison holds."""


def position_masks(nodes: Iterable[Node]) -> dict[Node, Formula]:
    """Other formulas for the nodes that compare positions with one integer that only a run knows.

    Such a mask, as `arange(capacity) <= length`, need not be stored. It also tells a target where the work ends, so
    attention reads no more of a cache than has been filled.
    """

    @cache
    def position(term: Term) -> Expr | None:
        if term.dtype not in (DType.I32, DType.I64):
            return None
        match term:
            case Const():
                return Expr(int(term.value))
            case Index():
                return term.value
            case Apply(primitive="cast", arguments=(operand,)) if term.dtype is DType.I64:
                return position(operand)
            case Apply(primitive="add" | "sub" as primitive, arguments=(lhs, rhs)):
                a, b = position(lhs), position(rhs)
                return None if a is None or b is None else a + b if primitive == "add" else a - b
            case Read(source=Node() as node) if isinstance(term.inside, Const) and term.inside.value:
                if node.size == 1 and not node.is_constant:
                    return index_from(apply("max", apply("min", term, _FAR), -_FAR))
                if node.formula and (inner := position(node.formula.term)) is not None:
                    places: dict[str, Expr] = dict(zip(node.formula.axes, term.indices, strict=True))
                    return rewrite(Index(term.dtype, inner), places).expressions[0]
        return None

    found = {}
    for node in nodes:
        if node.formula and isinstance(test := node.formula.term, Apply) and test.primitive in _GUARDS:
            (a, b), (sign, offset) = map(position, test.arguments), _GUARDS[test.primitive]
            if a is not None and b is not None and _has_one_length(guard := (a - b) * sign + offset):
                found[node] = Formula(node.formula.axes, holds(guard))
    return found


def _has_one_length(guard: Expr) -> bool:
    lengths = [variable for variable in guard.variables if isinstance(variable, Datum)]
    is_lone = len(lengths) == 1 and not lengths[0].term.free and abs(guard.coefficient(lengths[0])) == 1
    return is_lone and bool(axes_in([guard])) and max(map(abs, guard.without(*lengths).range(RANGES))) < _FAR


def is_limit(term: Term) -> bool:
    """Whether it compares positions with a length that only a run knows."""
    return isinstance(term, Holds) and any(map(_has_one_length, term.guards))


def with_limit_as_choice(term: Term) -> Term:
    """Before: `score + select(j < length, 0, -inf)`. After: `select(j < length, score, -inf)`."""
    match term:
        case Apply(primitive="add", arguments=(score, Apply(primitive="select", arguments=(test, yes, no)))):
            if is_limit(test) and [getattr(side, "value", None) for side in (yes, no)] == [0, -math.inf]:
                return select(test, score, no)
    return term


def without_implied_tests(term: Term) -> Term:
    """Before: `select(i < 1, -select(i < 4, x, 0), select(i > 0, y, 0))`. After: `select(i < 1, -x, y)`."""
    match term:
        case Apply(primitive="select", arguments=(Holds(guards=facts) as condition, yes, no)):
            return select(condition, _assuming(facts, yes), _assuming([-facts[0] - 1] if len(facts) == 1 else (), no))
    return term


def _assuming(facts: Sequence[Expr], root: Term) -> Term:
    """Each fact is negative. This stops at reductions, which may reuse the names of axes."""

    def is_implied(guard: Expr) -> bool:
        return any((guard - fact).range(RANGES)[1] <= 0 for fact in facts)

    @cache
    def visit(term: Term) -> Term:
        if isinstance(term, Holds):
            return holds(*(guard for guard in term.guards if not is_implied(guard)))
        return term.rebuilt(visit, lambda index: index) if isinstance(term, Apply) else term

    return visit(root)
