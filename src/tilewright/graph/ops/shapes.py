"""Operators that move elements without changing them. Most are only index arithmetic in the kernel that reads them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from tilewright.diagnostics import InputError, UnsupportedError
from tilewright.graph.nodes import Formula, Node, compute, index_from
from tilewright.graph.ops.pointwise import common_shape
from tilewright.graph.terms import Axis, Index, Placed, Term, apply, holds, index_call, reduce, select
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr


def replaced(items: Sequence[Expr], dim: int, *new: Expr) -> list[Expr]:
    return [*items[:dim], *new, *items[dim + 1 :]]


def resized(x: Node, dim: int, *sizes: int) -> list[int]:
    return [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]]


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """One size may be -1."""
    known = math.prod(size for size in shape if size != -1)
    sizes = tuple(x.size // max(known, 1) if size == -1 else size for size in shape)
    if math.prod(sizes) != x.size:
        raise InputError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")

    def element(at: Sequence[Expr]) -> Term:
        flat = sum((index * math.prod(sizes[dim + 1 :]) for dim, index in enumerate(at)), Expr())
        steps = (index_call("div", flat, math.prod(x.shape[dim + 1 :])) for dim in range(x.rank))
        return x[[index_call("rem", step, size) for step, size in zip(steps, x.shape, strict=True)]]

    if sizes == x.shape or sizes in x.reshapes:
        return x.reshapes.get(sizes, x)
    result = x.reshapes[sizes] = compute(sizes, element)
    result.softmax_of = reshape(x.softmax_of, sizes) if x.softmax_of and sizes[-1:] == x.shape[-1:] else None
    return result


def permute(x: Node, order: Sequence[int]) -> Node:
    dims = [x.dim(dim) for dim in order]
    if sorted(dims) != list(range(x.rank)):
        raise InputError(f"{list(order)} is not an order of {x.rank} dimensions")
    return compute([x.shape[dim] for dim in dims], lambda at: x[[at[dims.index(dim)] for dim in range(x.rank)]])


def transposed(x: Node) -> Node:
    return permute(x, [*range(x.rank - 2), -1, -2])


def strided(x: Node, shape: Sequence[int], strides: Sequence[int]) -> Node:
    """Elements that lie some steps apart in row-major order."""
    flat = reshape(x, [-1])
    return compute(shape, lambda at: flat[sum((i * step for i, step in zip(at, strides, strict=True)), Expr())])


def expand(x: Node, shape: Sequence[int]) -> Node:
    sizes = common_shape(x.shape, tuple(shape))
    return x if sizes == x.shape else compute(sizes, x.broadcast_at)


def squeeze(x: Node, dims: Sequence[int] | None = None) -> Node:
    chosen = range(x.rank) if dims is None else [x.dim(dim) for dim in dims]
    return reshape(x, [size for dim, size in enumerate(x.shape) if size != 1 or dim not in chosen])


def unsqueeze(x: Node, dims: Sequence[int]) -> Node:
    added, sizes = {x.dim(dim, len(dims)) for dim in dims}, iter(x.shape)
    return reshape(x, [1 if dim in added else next(sizes) for dim in range(x.rank + len(added))])


def along(x: Node, dim: int, rank: int) -> Node:
    """A vector, ready to broadcast along one of `rank` dimensions."""
    return reshape(x, [-1, *[1] * (rank - dim - 1)])


def take_slice(x: Node, dim: int, part: slice) -> Node:
    dim = x.dim(dim)
    if part.step == 0:
        raise InputError("a slice has a step of zero")
    if (steps := range(x.shape[dim])[part]) == range(x.shape[dim]):
        return x
    return compute(resized(x, dim, len(steps)), lambda at: x[replaced(at, dim, at[dim] * steps.step + steps.start)])


def split(x: Node, sizes: Sequence[int], dim: int) -> list[Node]:
    if sum(sizes) != x.shape[x.dim(dim)]:
        raise InputError(f"parts of {list(sizes)} do not make up dimension {dim} of {x.shape}")
    return [take_slice(x, dim, slice(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def concatenate(parts: Sequence[Node], dim: int) -> Node:
    """An empty vector goes with parts of any shape, as in PyTorch."""
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]
    dim = parts[0].dim(dim)
    if len({(*resized(part, dim), part.rank) for part in parts}) > 1:
        raise InputError(f"the shapes {', '.join(str(part.shape) for part in parts)} differ outside dimension {dim}")
    parts = [part for part in parts if part.shape[dim]] or parts[:1]
    if len(parts) > 4:
        return concatenate([concatenate(parts[i : i + 4], dim) for i in range(0, len(parts), 4)], dim)
    starts = [0, *itertools.accumulate(part.shape[dim] for part in parts)]

    def element(at: Sequence[Expr]) -> Term:
        *others, value = (part[replaced(at, dim, at[dim] - start)] for part, start in zip(parts, starts, strict=False))
        for other, end in reversed(list(zip(others, starts[1:], strict=False))):
            value = select(holds(at[dim] - end), other, value)
        return value

    return compute(resized(parts[0], dim, starts[-1]), element) if len(parts) > 1 else parts[0]


def tile(x: Node, repeats: Sequence[int]) -> Node:
    x = unsqueeze(x, range(len(repeats) - x.rank))
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    return compute(shape, lambda at: x[[index_call("rem", i, size) for i, size in zip(at, x.shape, strict=True)]])


def repeat_each(x: Node, dim: int, count: int) -> Node:
    return compute(
        resized(x, dim, x.shape[dim] * count), lambda at: x[replaced(at, dim, index_call("div", at[dim], count))]
    )


def _reflected(index: Expr, size: int) -> Expr:
    period = max(2 * size - 2, 1)
    phase = index_call("rem", index_call("max", index, -index), period)
    return index_call("min", phase, period - phase)


_EDGES: dict[str, Callable[[Expr, int], Expr]] = {
    "constant": lambda index, size: index,
    "edge": lambda index, size: index_call("min", index_call("max", index, 0), size - 1),
    "reflect": _reflected,
    "wrap": lambda index, size: index_call("rem", index_call("rem", index, size) + size, size),
}


def pad(x: Node, widths: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0) -> Node:
    """A negative width crops what the other side's padding has made."""
    if mode not in _EDGES:
        raise UnsupportedError(f"padding by `{mode}`")
    dims = list(zip(x.shape, widths, strict=True))

    def element(at: Sequence[Expr]) -> Term:
        places = (_EDGES[mode](i - w[0], size) if any(w) else i for i, (size, w) in zip(at, dims, strict=True))
        return x.padded(list(places), value)

    return compute([size + sum(width) for size, width in dims], element)


def triangle(x: Node, diagonal: int, upper: bool) -> Node:
    def element(at: Sequence[Expr]) -> Term:
        above = at[-1] - at[-2] - diagonal
        return select(holds((-above if upper else above) - 1), x[at], 0)

    return compute(x.shape, element)


def arange(start: float, step: float, count: int, dtype: DType) -> Node:
    wide = DType.F64 if dtype.is_float else DType.I64
    return compute([max(count, 0)], lambda at: (Index(wide, at[0]) * step + start).to(dtype))


def _wrapped(index: Term, size: int) -> Term:
    index = index.to(DType.I32)
    return select(index < 0, index + size, index)


def _place(index: Term, size: int, wraps: bool) -> Expr:
    return index_from(_wrapped(index, size) if wraps else index)


def take(x: Node, indices: Sequence[Node], dim: int = 0, wraps: bool = True) -> Node:
    """NumPy's `x[:, ..., i, j]`, with the first index at `dim`. If `wraps`, negative ones count from the end."""
    dim, shape = x.dim(dim), common_shape(*(each.shape for each in indices))
    pairs, end = list(zip(indices, x.shape[dim:], strict=False)), dim + len(shape)

    def element(at: Sequence[Expr]) -> Term:
        return x[[*at[:dim], *(_place(each.broadcast_at(at[dim:end]), n, wraps) for each, n in pairs), *at[end:]]]

    result = compute([*x.shape[:dim], *shape, *x.shape[dim + len(indices) :]], element)
    result.lookups = tuple((each, range(-size * wraps, size)) for each, size in pairs)
    return result


def take_along(x: Node, indices: Node, dim: int) -> Node:
    size = x.shape[dim := x.dim(dim)]
    result = compute(indices.shape, lambda at: x[replaced(at, dim, _place(indices[at], size, True))])
    result.lookups = ((indices, range(-size, size)),)
    return result


def put(x: Node, indices: Node, values: Node, dim: int) -> Node:
    """`x` with `x[:, ..., indices] = values` along `dim`, for a vector of indices. The last to name a place wins."""
    size = x.shape[dim := x.dim(dim)]
    values = expand(values, resized(x, dim, indices.size))

    def claim(at: Sequence[Expr]) -> Term:
        is_here = apply("eq", _wrapped(indices[at[1]], size), Index(DType.I32, at[0]))
        return select(is_here, Index(DType.I32, at[1]), -1)

    def element(at: Sequence[Expr]) -> Term:
        source = index_from(last[at[dim]]) if indices.size > 1 else Expr()
        return select(last[at[dim]] < 0, x[at], values[replaced(at, dim, source)])

    entry = Axis(indices.size)
    last = compute([size], lambda at: reduce("max", [entry], claim([at[0], entry.index])))
    result = compute(x.shape, element)
    result.lookups = ((indices, range(-size, size)),)
    if indices.size == 1 and size > 1 and result.formula:
        axes, index = result.formula.axes, _wrapped(indices[Expr()], size)
        value = values[replaced([axis.index for axis in axes], dim, Expr())]
        result.patch = x, Formula(axes, Placed(x.dtype, value, dim, index_from(select(index < size, index, -1))))
    return result


def put_slice(x: Node, values: Node, dim: int, part: slice) -> Node:
    steps = range(x.shape[dim := x.dim(dim)])[part]

    def element(at: Sequence[Expr]) -> Term:
        offset = at[dim] - steps.start
        inside = holds(-offset - 1, offset - len(steps) * steps.step, index_call("rem", offset, steps.step) - 1)
        return select(inside, values[replaced(at, dim, index_call("div", offset, steps.step))], x[at])

    return compute(x.shape, element)
