"""Finds the matrix products that a kernel spells as `tl.sum(a * b)`.

A decode kernel with one program for each query head has no `tl.dot`, since each program has a single row. Over the
whole launch, the heads that share their keys are the rows of a matrix.
"""

from __future__ import annotations

from tilewright.ir.dtypes import DType
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node


def find_products(nest: Nest) -> Nest:
    """Before: `sum over k of a[m, k] * b[k, n]`. After: a `Dot`, which has only the matrix unit's precision."""

    def visit(node: Node) -> Node:
        match node:
            case n.Reduce("add", n.Apply("mul", (lhs, rhs)), over) if node.dtype is DType.F32:
                if {*over} <= lhs.free & rhs.free and lhs.free - rhs.free and rhs.free - lhs.free:
                    return n.Dot(lhs, rhs, over, dtype=node.dtype, location=node.location)
        return node

    found = nest.rewrite(visit)
    return found if len(found.all(n.Dot)) > len(nest.all(n.Dot)) else nest
