"""Sums a softmax's weights on the matrix unit, where the sum only divides their product with some values.

Before: `dot(bf16(p), v) / sum(p)`. After: `dot(bf16(p), v) / sum(bf16(p))`. That is a true weighted mean, so the
rounding of the weights harms it less, and they need never be kept unrounded.
"""

from __future__ import annotations

from tilewright.ir.dtypes import DType
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node


def sum_rounded_weights(nest: Nest) -> Nest:
    substitutes: dict[Node, Node] = {}
    for total in nest.all(n.Reduce):
        if total.primitive == "add" and _is(total.operand, "exp", "exp2") and (quotient := _quotient(nest, total)):
            for rounded in nest.users[total.operand]:
                dots = (dot for dot in nest.users[rounded] if isinstance(dot, n.Dot) and {*dot.over} == {*total.over})
                is_narrow = _is(rounded, "cast") and rounded.dtype in (DType.BF16, DType.F16)
                if is_narrow and any(dot in n.reachable([quotient]) for dot in dots):
                    substitutes[total] = total.but(operand=rounded, by_product=True)
    return nest.rewrite(substitutes=substitutes) if substitutes else nest


def _is(node: Node, *primitives: str) -> bool:
    return isinstance(node, n.Apply) and node.primitive in primitives


def _quotient(nest: Nest, total: Node) -> Node | None:
    """The division by a sum, or the product with its reciprocal, if that is all that it is for."""
    users = nest.users[total]
    if len(users) != 1:
        return None
    if _is(user := users[0], "mask", "select", "max", "maximum"):
        return _quotient(nest, user)
    if not _is(user, "div") or user.inputs[1] is not total:
        return None
    if not isinstance(user.inputs[0], n.Constant):
        return user
    return nest.users[user][0] if len(nest.users[user]) == 1 and _is(nest.users[user][0], "mul") else None
