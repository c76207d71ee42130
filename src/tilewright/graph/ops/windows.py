"""Convolution and pooling.

A machine that moves only aligned tiles can slide a window along any dimension but the two that its tiles span, which
here are the channels and the width. So along the width, each tap of the window is first applied in place, and a
product with a matrix of zeros and ones then moves the partial results to the columns where they belong:

    out[o, h, v] = sum over s, w of (sum over c, r of weight[o, c, r, s] * x[c, h + r, w]) * [w == stride * v + s]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.diagnostics import InputError
from tilewright.graph.nodes import Node, compute, full
from tilewright.graph.ops import shapes
from tilewright.graph.ops.pointwise import absolute, maximum, minimum, pointwise
from tilewright.graph.ops.reductions import affine
from tilewright.graph.terms import Axis, Term, dot, holds, index_call, reduce, select, widened, within
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, ceil_div

_WIDEST = 1024
"""The matrix that moves columns grows with the square of the width. Beyond this, scalar code is quicker."""
_ROWS = 64
_HUGE = 2.0**127


@dataclass(frozen=True)
class Window:
    """How a window slides along one dimension."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False
    """Whether a last window that overhangs the padding counts."""

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise InputError("a window's size, stride and dilation must be positive")

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        room = length + self.before + self.after - self.reach
        count = (ceil_div(room, self.stride) if self.ceil else room // self.stride) + 1
        return count - (self.ceil and (count - 1) * self.stride >= length + self.before)

    def at(self, place: Expr, tap: Axis) -> Expr:
        return place * self.stride + tap.index * self.dilation - self.before


def windows(sizes: Sequence[int], *settings: Sequence[int], ceil: bool = False) -> list[Window]:
    """From strides, dilations and the padding on each side, each given for every dimension or once for all."""
    columns = [list(each) * len(sizes) if len(each) == 1 else each for each in settings]
    return [Window(*row, ceil=ceil) for row in zip(sizes, *columns, strict=True)]  # type: ignore[misc]


class _Sliding:
    """Windows over the last dimensions of a tensor."""

    def __init__(self, x: Node, slides: Sequence[Window]) -> None:
        self.x, self.slides, self.taps = x, slides, [Axis(window.size) for window in slides]
        self.lengths = x.shape[-len(slides) :]
        self.counts = [window.count(length) for window, length in zip(slides, self.lengths, strict=True)]
        self.column = Axis(x.shape[-1])
        last = slides[-1]
        is_shifted = (last.size, last.stride, last.before, last.after) != (1, 1, 0, 0)
        self.moves_columns = is_shifted and widened(x.dtype) is DType.F32 and 1 < x.shape[-1] <= _WIDEST

    def places(self, at: Sequence[Expr]) -> list[Expr]:
        return [w.at(i, tap) for w, i, tap in zip(self.slides, at[-len(self.slides) :], self.taps, strict=True)]

    def in_place(self, at: Sequence[Expr]) -> list[Expr]:
        return [*self.places(at)[:-1], self.column.index]

    def moved(self, at: Sequence[Expr], partial: Term, summed: bool = True) -> Term:
        gap = self.places(at)[-1] - self.column.index
        return dot([*self.taps[-1:] * summed, self.column], partial, holds(gap - 1, -gap - 1).to(partial.dtype))


def _stack_taps(x: Node, window: Window) -> Node:
    """`y[channels * s + c, h, v] = x[c, h, stride * v + s]`, so that a few channels fill more of a tile's rows."""
    sliding, channel = _Sliding(x, [window]), Axis(x.shape[1])

    def element(at: Sequence[Expr]) -> Term:
        moved = sliding.moved(at, x[[at[0], channel.index, *at[2:-1], sliding.column.index]], summed=False)
        gap = sliding.taps[0].index * channel.extent + channel.index - at[1]
        return dot([*sliding.taps, channel], holds(gap - 1, -gap - 1).to(moved.dtype), moved).to(x.dtype)

    return compute([x.shape[0], window.size * x.shape[1], *x.shape[2:-1], *sliding.counts], element)


def convolve(x: Node, weight: Node, bias: Node | None, slides: Sequence[Window], groups: int = 1) -> Node:
    if x.rank != weight.rank or x.rank < 3 or x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise InputError(f"weights of shape {weight.shape} in {groups} groups do not fit an input of shape {x.shape}")
    sliding, (outputs, inputs) = _Sliding(x, slides), weight.shape[:2]
    channel, every, taps = Axis(inputs), Axis(x.shape[1]), [tap.index for tap in sliding.taps]

    def products(at: Sequence[Expr], places: Sequence[Expr], over: Sequence[Axis]) -> Term:
        first = index_call("div", at[1], outputs // groups) * inputs
        factors = weight[[at[1], channel.index, *taps]], x[[at[0], first + channel.index, *places]]
        if inputs == 1 and groups > 1:
            return reduce("add", over, factors[0].to(wide := widened(x.dtype)) * factors[1].to(wide))
        return dot([*over, channel], *factors)

    stacked = _stack_taps(x, slides[-1]) if groups == 1 and 1 < slides[-1].size <= _ROWS // inputs else None

    def on_tiles(at: Sequence[Expr]) -> Term:
        places, over = sliding.in_place(at), sliding.taps[:-1]
        if stacked:
            row = Axis(stacked.shape[1])
            tap, own = (index_call(part, row.index, inputs) for part in ("div", "rem"))
            factors = weight[[at[1], own, *taps[:-1], tap]], stacked[[at[0], row.index, *places[:-1], at[-1]]]
            return dot([*over, row], *factors).to(x.dtype)
        if groups == 1 or groups == outputs == x.shape[1]:
            return sliding.moved(at, products(at, places, over)).to(x.dtype)
        # Groups seldom start on a tile's boundary, so the weights are spread out with zeros between the groups.
        own = every.index - index_call("div", at[1], outputs // groups) * inputs
        partial = dot([*over, every], weight[[at[1], own, *taps]], x[[at[0], every.index, *places]])
        return sliding.moved(at, partial).to(x.dtype)

    result = compute(
        [x.shape[0], outputs, *sliding.counts],
        lambda at: products(at, sliding.places(at), sliding.taps).to(x.dtype),
        on_tiles if sliding.moves_columns else None,
    )
    return affine(result, None, bias and shapes.along(bias, 1, x.rank))


def convolve_transposed(
    x: Node, weight: Node, bias: Node | None, slides: Sequence[Window], extra: Sequence[int], groups: int = 1
) -> Node:
    """A plain convolution of the input with zeros between its elements, by the weights turned about."""
    for dim, window in enumerate(slides, 2):
        weight = shapes.take_slice(weight, dim, slice(None, None, -1))
        if window.stride > 1:
            zeros = full(shapes.resized(x, dim, (x.shape[dim] - 1) * window.stride + 1), 0, x.dtype)
            x = shapes.put_slice(zeros, x, dim, slice(None, None, window.stride))
    inputs, outputs, *sizes = weight.shape
    grouped = shapes.reshape(weight, [groups, inputs // groups, outputs, -1])
    weight = shapes.reshape(shapes.permute(grouped, [0, 2, 1, 3]), [groups * outputs, inputs // groups, *sizes])
    plain = [
        Window(w.size, 1, w.dilation, w.reach - 1 - w.before, w.reach - 1 - w.after + more)
        for w, more in zip(slides, extra, strict=True)
    ]
    return convolve(x, weight, bias, plain, groups)


def _pool(
    x: Node, slides: Sequence[Window], primitive: str, move: Callable[[_Sliding, list[Expr], Node], Term]
) -> Node:
    """First along the other dimensions, and then along the width."""
    neutral = 0 if primitive == "add" else -math.inf if x.dtype.is_float else x.dtype.limits[0]

    def pooled(source: Node, some: Sequence[Window], is_last: bool) -> Node:
        sliding, kept = _Sliding(source, some), source.rank - len(some)

        def element(at: list[Expr]) -> Term:
            value = source.padded([*at[:kept], *sliding.places(at)], neutral)
            return reduce(primitive, sliding.taps, value.to(widened(source.dtype)))

        on_tiles = (lambda at: move(sliding, at, source)) if is_last and sliding.moves_columns else None
        return compute([*source.shape[:kept], *sliding.counts], element, on_tiles)

    return pooled(pooled(x, [*slides[:-1], Window(1)], False), slides[-1:], True)


def _moved_exactly(sliding: _Sliding, at: Sequence[Expr], value: Term, summed: bool) -> Term:
    """The matrix unit keeps only the leading bits of a factor, so a number goes through it in three parts."""
    high = value.to(DType.BF16).to(DType.F32)
    middle = (value - high).to(DType.BF16).to(DType.F32)
    low, mid, top = (sliding.moved(at, part, summed) for part in (value - high - middle, middle, high))
    return low + mid + top


def max_pool(x: Node, slides: Sequence[Window]) -> Node:
    def move(sliding: _Sliding, at: list[Expr], rows: Node) -> Term:
        # An infinity would spoil its whole row, since the matrix multiplies it by zero.
        finite = minimum(maximum(rows[[*at[:-1], sliding.column.index]], -_HUGE), _HUGE)
        value = _moved_exactly(sliding, at, finite, summed=False)
        best = reduce("maximum", sliding.taps, select(within(sliding.places(at), sliding.lengths), value, -_HUGE))
        return select(absolute(best) < _HUGE, best, best * math.inf)

    return pointwise(lambda value: value, _pool(x, slides, "maximum", move), dtype=x.dtype)


def average_pool(x: Node, slides: Sequence[Window], count_padding: bool, divisor: int | None = None) -> Node:
    def move(sliding: _Sliding, at: list[Expr], rows: Node) -> Term:
        return _moved_exactly(sliding, at, rows[[*at[:-1], sliding.column.index]], summed=True)

    ones = full(x.shape[-len(slides) :], 1, widened(x.dtype))
    counted = slides
    if count_padding:
        ones = shapes.pad(ones, [(window.before, window.after) for window in slides], value=1)
        counted = [Window(window.size, window.stride, window.dilation, ceil=window.ceil) for window in slides]
    totals, counts = _pool(x, slides, "add", move), _pool(ones, counted, "add", move)
    for dim, size in enumerate(totals.shape[-len(slides) :]):
        counts = shapes.take_slice(counts, dim, slice(size))
    if not x.dtype.is_float:
        return pointwise(lambda total, count: total / (divisor or count), totals, counts)
    return pointwise(lambda total, count: total * (1 / (divisor or count)), totals, counts, dtype=x.dtype)


def adaptive_average_pool(x: Node, counts: Sequence[int]) -> Node:
    """Along each dimension, place `i` of `n` averages from `floor(i * length / n)` to `ceil((i + 1) * length / n)`."""

    def along(source: Node, dim: int, count: int) -> Node:
        other, wide = Axis(length := source.shape[dim]), widened(source.dtype)

        def element(at: Sequence[Expr]) -> Term:
            inside = holds(at[dim] * length - (other.index + 1) * count, other.index * count - (at[dim] + 1) * length)
            total = reduce("add", [other], select(inside, source[shapes.replaced(at, dim, other.index)].to(wide), 0))
            return (total / reduce("add", [other], inside.to(wide))).to(source.dtype)

        return source if count == length else compute(shapes.resized(source, dim, count), element)

    for dim, count in enumerate(counts, x.rank - len(counts)):
        x = along(x, dim, count)
    return x
