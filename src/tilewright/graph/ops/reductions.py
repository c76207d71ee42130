"""Reductions, normalisations, matrix products and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.diagnostics import InputError
from tilewright.graph.nodes import Linear, Node, compute
from tilewright.graph.ops import shapes
from tilewright.graph.ops.pointwise import cast, common_shape, exp, log1p, maximum, pointwise
from tilewright.graph.terms import Axis, Index, Term, apply, dot, holds, reduce, select, widened
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr

_LOWEST = -3.4028234663852886e38


def reduce_dims(primitive: str, x: Node, dims: Sequence[int], keep: bool = False) -> Node:
    axes = {dim: Axis(x.shape[dim]) for dim in sorted({x.dim(dim) for dim in dims}) if x.rank}
    shape = [1 if dim in axes else size for dim, size in enumerate(x.shape) if keep or dim not in axes]
    wide = DType.I32 if x.dtype is DType.BOOL else widened(x.dtype)

    def element(at: Sequence[Expr]) -> Term:
        rest = iter([index for dim, index in enumerate(at) if not (keep and dim in axes)])
        value = x[[axes[dim].index if dim in axes else next(rest) for dim in range(x.rank)]]
        total = reduce(primitive, list(axes.values()), value.to(wide))
        return total > 0 if x.dtype is DType.BOOL else total.to(x.dtype)

    return compute(shape, element)


def mean(x: Node, dims: Sequence[int], keep: bool = False, correction: float = 0) -> Node:
    total = reduce_dims("add", cast(x, widened(x.dtype)), dims, keep)
    count = max(x.size // max(total.size, 1) - correction, 0)
    if not x.dtype.is_float:
        return pointwise(lambda value: value / count, total)
    return pointwise(lambda value: value * (1 / count if count else math.inf), total, dtype=x.dtype)


def moments(x: Node, dims: Sequence[int], correction: float = 0) -> tuple[Node, Node, Node]:
    """The mean, the deviations from it and the variance, in at least 32 bits and with every dimension kept."""
    x = cast(x, widened(x.dtype))
    centre = mean(x, dims, True)
    deviation = pointwise(lambda a, b: a - b, x, centre)
    return centre, deviation, mean(pointwise(lambda a: a * a, deviation), dims, True, correction)


def normalize(x: Node, dims: Sequence[int], epsilon: float, scale: Node | None, bias: Node | None) -> list[Node]:
    """The result, the mean, and the reciprocal of the standard deviation."""
    centre, deviation, variance = moments(x, dims)
    spread = pointwise(lambda value: apply("rsqrt", value + epsilon), variance)
    return [cast(affine(affine(deviation, spread, None), scale, bias), x.dtype), centre, spread]


def affine(x: Node, scale: Node | None, bias: Node | None) -> Node:
    x = pointwise(lambda a, b: a * b.to(a.dtype), x, scale) if scale else x
    return pointwise(lambda a, b: a + b.to(a.dtype), x, bias) if bias else x


def batch_norm(x: Node, scale: Node | None, bias: Node | None, centre: Node, variance: Node, epsilon: float) -> Node:
    wide = widened(x.dtype)
    factor = affine(pointwise(lambda v: apply("rsqrt", v.to(wide) + epsilon), variance, dtype=wide), scale, None)
    shift = affine(pointwise(lambda f, c: -f * c.to(wide), factor, centre), None, bias)
    return cast(affine(cast(x, wide), shapes.along(factor, 1, x.rank), shapes.along(shift, 1, x.rank)), x.dtype)


def softmax(x: Node, dim: int, logarithm: bool = False) -> Node:
    wide = cast(x, widened(x.dtype))
    shifted = pointwise(lambda a, peak: a - peak, wide, reduce_dims("max", wide, [dim], True))
    weights = pointwise(exp, shifted)
    if logarithm:
        # The peak's own weight of 1 is summed apart, or it would swamp the others.
        parts = pointwise(lambda w: select(w < 1, w, 0), weights), pointwise(lambda w: select(w < 1, 0, w), weights)
        others, peaks = (reduce_dims("add", part, [dim], True) for part in parts)
        return pointwise(lambda a, b, c: a - log1p(b + (c - 1)), shifted, others, peaks, dtype=x.dtype)
    total = reduce_dims("add", weights, [dim], True)
    result = pointwise(lambda a, b: a * (1 / b), weights, total, dtype=x.dtype)
    result.softmax_of = x if x.dim(dim) == x.rank - 1 else None
    return result


def arg_extremum(primitive: str, x: Node, dim: int, keep: bool, last: bool = False) -> Node:
    """`primitive` is `maximum` or `minimum`, so a NaN beats every number."""
    best, dim = reduce_dims(primitive, x, [dim], True), x.dim(dim)

    def place(at: Sequence[Expr]) -> Term:
        wins = apply("eq", x[at], best.broadcast_at(at)) + apply("ne", x[at], x[at])
        return select(wins, Index(DType.I32, at[dim] if at else Expr()), -1 if last else x.size)

    return cast(reduce_dims("max" if last else "min", compute(x.shape, place), [dim], keep), DType.I64)


def cumulative_sum(x: Node, dim: int, exclusive: bool = False, reverse: bool = False) -> Node:
    """Each element sums for itself, so the work is quadratic in the length."""
    if not x.rank:
        return x
    other = Axis(x.shape[dim := x.dim(dim)])

    def element(at: Sequence[Expr]) -> Term:
        counts = holds((other.index - at[dim]) * (-1 if reverse else 1) - (not exclusive))
        value = x[shapes.replaced(at, dim, other.index)].to(widened(x.dtype))
        return reduce("add", [other], select(counts, value, 0)).to(x.dtype)

    return compute(x.shape, element)


def matmul(a: Node, b: Node) -> Node:
    """As NumPy's."""
    if not (a.rank and b.rank) or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise InputError(f"the shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    if a.rank == 1:
        return shapes.squeeze(matmul(shapes.unsqueeze(a, [0]), b), [-min(b.rank, 2)])
    if b.rank == 1:
        return shapes.squeeze(matmul(a, shapes.unsqueeze(b, [1])), [-1])
    if a.softmax_of:
        return weighted_by_softmax(a.softmax_of, b)
    inner = Axis(a.shape[-1])

    def element(at: Sequence[Expr]) -> Term:
        lhs, rhs = a.broadcast_at([*at[:-1], inner.index]), b.broadcast_at([*at[:-2], inner.index, at[-1]])
        return dot([inner], lhs, rhs).to(a.dtype)

    result = compute(_product_shape(a, b), element)
    result.linear = Linear(a, b) if b.is_constant and b.rank == 2 and b.dtype is a.dtype else None
    return result


def _product_shape(a: Node, b: Node) -> list[int]:
    return [*common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]]


def add(a: Node, b: Node) -> Node:
    """A product with a constant row added is still a linear layer."""
    result = pointwise(lambda x, y: x + y, a, b)
    for product, row in ((a, b), (b, a)):
        is_row = row.is_constant and row.shape[-1:] == (row.size,) == product.shape[-1:] and row.rank <= product.rank
        if product.linear and not product.linear.bias and is_row and row.dtype is product.dtype:
            result.linear = product.linear._replace(bias=row)
    return result


def gemm(a: Node, b: Node, addend: Node | None, alpha: float = 1, beta: float = 1) -> Node:
    product = matmul(a, b)
    if not (addend and beta):
        return product if alpha == 1 else pointwise(lambda p: p * alpha, product)
    return add(product, addend) if alpha == beta == 1 else pointwise(lambda p, c: p * alpha + c * beta, product, addend)


def weighted_by_softmax(scores: Node, values: Node, empty_rows_are_zero: bool = False) -> Node:
    """`softmax(scores) @ values` as one node, which divides after the product and need not store the scores."""
    key, wide = Axis(scores.shape[-1]), widened(scores.dtype)
    shape = _product_shape(scores, values)

    def formula(at: Sequence[Expr], peak: Term | None = None, total: Term | None = None) -> Term:
        score = scores.broadcast_at([*at[:-1], key.index]).to(wide)
        peak = peak or reduce("max", [key], score)
        weight = exp(score - (maximum(peak, _LOWEST) if empty_rows_are_zero else peak))
        total = total or reduce("add", [key], weight)
        product = dot([key], weight.to(values.dtype), values.broadcast_at([*at[:-2], key.index, at[-1]]))
        return (product * (1 / (maximum(total, 1e-30) if empty_rows_are_zero else total))).to(values.dtype)

    # Without tiles, what a whole row shares is stored, since loops would compute it for every element.
    peaks = reduce_dims("max", cast(scores, wide), [-1], True)
    floor = _LOWEST if empty_rows_are_zero else -math.inf
    weights = pointwise(lambda s, p: exp(s - maximum(p, floor)), scores, peaks, dtype=wide)
    totals = reduce_dims("add", weights, [-1], True)
    result = compute(shape, lambda at: formula(at, peaks.broadcast_at(at), totals.broadcast_at(at)), formula)
    result.absorbs = scores
    return result


def attention_scores(query: Node, key: Node, mask: Node | None, is_causal: bool, scale: float | None) -> Node:
    """A Boolean mask tells which keys count, and any other is added. Several heads of queries may share their keys."""
    wide, factor = widened(query.dtype), 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    key, inner = shapes.transposed(for_each_head(key, query)), Axis(query.shape[-1])

    def element(at: Sequence[Expr]) -> Term:
        lhs, rhs = query.broadcast_at([*at[:-1], inner.index]), key.broadcast_at([*at[:-2], inner.index, at[-1]])
        score = dot([inner], lhs, rhs) * factor
        if mask:
            given = mask.broadcast_at(at)
            score = select(given, score, -math.inf) if mask.dtype is DType.BOOL else score + given.to(wide)
        return select(holds(at[-1] - at[-2] - 1), score, -math.inf) if is_causal else score

    return compute(_product_shape(query, key), element)


def for_each_head(shared: Node, query: Node) -> Node:
    if min(shared.rank, query.rank) < 3 or shared.shape[-3] >= query.shape[-3]:
        return shared
    return shapes.repeat_each(shared, shared.rank - 3, query.shape[-3] // shared.shape[-3])
