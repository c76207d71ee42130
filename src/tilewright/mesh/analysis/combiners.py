"""Recognises the combiners of reductions that the vector unit can do. Any other runs as scalar code."""

from __future__ import annotations

from tilewright.ir.dtypes import DType
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Node

_REDUCTIONS = {"add": "add", "min": "min", "max": "max", "minimum": "min", "maximum": "max"}


def plain_reduction(combined: tuple[Node, ...]) -> str | None:
    match combined:
        case (n.Apply(primitive, (n.Parameter(left), n.Parameter(right)), dtype=dtype),) if left != right:
            if primitive == "mul" and dtype is DType.F32:
                return primitive
            return {"or": "max", "and": "min"}.get(primitive) if dtype is DType.BOOL else _REDUCTIONS.get(primitive)
    return None


def extremum_with_index(combined: tuple[Node, ...]) -> str | None:
    """Recognises argmax and argmin that give a tie to the lower index, which makes them two plain reductions."""

    def spell(node: Node) -> str:
        if isinstance(node, n.Apply):
            return f"{node.primitive}({' '.join(map(spell, node.operands))})"
        return "aibj"[node.number % 4] if isinstance(node, n.Parameter) else "?"

    spelt = [*map(spell, combined)] if len(n.reachable(combined)) < 16 else []  # Text repeats what is shared.
    for primitive, wins in (("max", "gt"), ("min", "lt")):
        keeps = f"or({wins}(a b) and(eq(a b) lt(i j)))"
        if spelt == [f"select({keeps} a b)", f"select({keeps} i j)"]:
            return primitive
    return None
