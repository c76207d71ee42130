"""ATen's operators in terms of ours. PyTorch's own decompositions reduce the rest to these."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from tilewright.diagnostics import UnsupportedError
from tilewright.graph.nodes import Node, full
from tilewright.graph.ops import pointwise as p
from tilewright.graph.ops import reductions, shapes, windows
from tilewright.graph.ops.pointwise import FUNCTIONS, pointwise
from tilewright.graph.terms import Term, apply, const, select, widened
from tilewright.ir.dtypes import DType

Ints = Sequence[int]
DTYPES = {
    torch.bool: DType.BOOL,
    torch.int8: DType.I8,
    torch.int16: DType.I16,
    torch.int32: DType.I32,
    torch.int64: DType.I64,
    torch.bfloat16: DType.BF16,
    torch.float16: DType.F16,
    torch.float32: DType.F32,
    torch.float64: DType.F64,
}


def dtype_of(dtype: Any) -> DType:
    if dtype not in DTYPES:
        raise UnsupportedError(f"tensors of {dtype}")
    return DTYPES[dtype]


def _add(a: Term, b: Term, alpha: float = 1) -> Term:
    return a + (b if alpha == 1 else b * alpha)


def _divide(a: Term, b: Term, rounding_mode: str | None = None) -> Term:
    return p.floor_divide(a, b) if rounding_mode == "floor" else FUNCTIONS["trunc"](a / b) if rounding_mode else a / b


def _clamp(x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    x = p.maximum(x, low) if low else x
    return p.minimum(x, high) if high else x


ELEMENTWISE: dict[str, Callable[..., Term]] = {
    **{name: function for name, function in FUNCTIONS.items() if name not in ("where", "softplus")},
    **{f"{kind}_{name}": FUNCTIONS[name] for kind in ("logical", "bitwise") for name in ("and", "or", "xor", "not")},
    "add": _add,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "div": _divide,
    "clamp": _clamp,
    "hardtanh": lambda x, low=None, high=None: _clamp(x, low or const(-1, x.dtype), high or const(1, x.dtype)),
    "leaky_relu": lambda x, slope=0.01: select(x > 0, x, x * slope),
    "sign": lambda x: select(x > 0, const(1, x.dtype), select(x < 0, const(-1, x.dtype), 0)),
    "gelu": p.gelu,
    "fmax": partial(apply, "max"),
    "fmin": partial(apply, "min"),
}
"""These take terms, all of the type that PyTorch promotes the operands to."""


def elementwise(function: Callable[..., Term], operands: Sequence[Any], dtype: DType, result: DType) -> Node:
    def element(*terms: Term) -> Term:
        given, wide = iter(terms), widened(dtype)
        return function(
            *(x if x is None else next(given).to(wide) if isinstance(x, Node) else const(x, wide) for x in operands)
        )

    return pointwise(element, *(x for x in operands if isinstance(x, Node)), dtype=result)


def _dims(x: Node, dims: Ints | int | None) -> Ints:
    return [dims] if isinstance(dims, int) else dims or range(x.rank)


def _reduction(primitive: str) -> Callable[..., Node]:
    def operator(x: Node, dim: Ints | None = None, keepdim: bool = False, *, result: DType, dtype: Any = None) -> Node:
        return reductions.reduce_dims(primitive, p.cast(x, result), _dims(x, dim), keepdim)

    return operator


def _arg_extremum(primitive: str, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    if dim is not None:
        return reductions.arg_extremum(primitive, x, dim, keepdim)
    return shapes.reshape(reductions.arg_extremum(primitive, shapes.reshape(x, [-1]), 0, False), [1] * x.rank * keepdim)


def _extremum(primitive: str, x: Node, dim: Node | int | None = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Node):
        raise UnsupportedError("two tensors")
    best = reductions.reduce_dims(primitive, x, _dims(x, dim), keepdim)
    return best if dim is None else (best, _arg_extremum(primitive, x, dim, keepdim))


def _variance_and_mean(x: Node, dim: Ints | None = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    centre, _, variance = reductions.moments(x, _dims(x, dim), 1 if correction is None else correction)
    return [each if keepdim else shapes.squeeze(each, _dims(x, dim)) for each in (variance, centre)]


def _power(x: Node | float, exponent: Node | float, *, result: DType) -> Node:
    base = p.cast(x, result) if isinstance(x, Node) else full([], x, result)
    return p.power(base, exponent)


def _arange(start: float, end: float, step: float = 1, *, result: DType, **_: Any) -> Node:
    """For integers, PyTorch truncates the start and the step. Only for int64 does it do that before it counts."""
    if result is DType.I64:
        start, end, step = map(int, (start, end, step))
    count = math.ceil((end - start) / step)
    if not result.is_float:
        start, step = int(start), int(step)
    return shapes.arange(start, step, count, result)


def _expand(x: Node, sizes: Ints, implicit: bool = False) -> Node:
    return shapes.expand(x, [1 if size == -1 else size for size in sizes])


def _select(x: Node, dim: int, index: int) -> Node:
    return shapes.squeeze(shapes.take_slice(x, dim, slice(index, index + 1 or None)), [dim])


def _index(x: Node, indices: Sequence[Node | None]) -> Node:
    dims, given = [dim for dim, index in enumerate(indices) if index], [index for index in indices if index]
    if any(index.dtype is DType.BOOL for index in given):
        raise UnsupportedError("a mask")
    if dims[-1] - dims[0] < len(dims):
        return shapes.take(x, given, dims[0])
    return shapes.take(shapes.permute(x, [*dims, *(dim for dim in range(x.rank) if dim not in dims)]), given)


def _index_select(x: Node, dim: int, index: Node) -> Node:
    return shapes.take(x, [shapes.reshape(index, [-1])], dim, wraps=False) if x.rank else x


def _gather(x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Node:
    return shapes.take_along(x, index, dim) if x.rank else shapes.expand(x, index.shape)


def _index_put(x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False) -> Node:
    (dim, index), *others = [(dim, index) for dim, index in enumerate(indices) if index]
    if others or accumulate or index.rank != 1 or index.dtype is DType.BOOL:
        raise UnsupportedError("anything but one vector of indices")
    return shapes.put(x, index, p.cast(values, x.dtype), dim)


def _flip(x: Node, dims: Ints) -> Node:
    return _flip(shapes.take_slice(x, dims[0], slice(None, None, -1)), dims[1:]) if dims and x.rank else x


def _pad(mode: str, x: Node, pads: Ints, value: float = 0) -> Node:
    widths = list(zip(pads[::2], pads[1::2], strict=True))[::-1]
    return shapes.pad(x, [(0, 0)] * (x.rank - len(widths)) + widths, mode, value)


def _broadcast_in_dim(x: Node, shape: Ints, dims: Ints) -> Node:
    return shapes.expand(shapes.unsqueeze(x, [dim for dim in range(len(shape)) if dim not in dims]), shape)


def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
) -> Node:
    slides = windows.windows(weight.shape[2:], stride, dilation, padding, padding)
    if transposed:
        return windows.convolve_transposed(x, weight, bias, slides, (list(extra) * len(slides))[: len(slides)], groups)
    return windows.convolve(x, weight, bias, slides, groups)


def _max_pool(
    rank: int, x: Node, size: Ints, stride: Ints = (), padding: Ints = (0,), dilation: Ints = (1,), ceil: bool = False
) -> Any:
    sizes = (list(size) * rank)[:rank]
    return [windows.max_pool(x, windows.windows(sizes, stride or size, dilation, padding, padding, ceil=ceil))]


def _average_pool(
    rank: int,
    x: Node,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    slides = windows.windows((list(size) * rank)[:rank], stride or size, [1], padding, padding, ceil=ceil)
    return windows.average_pool(x, slides, count_padding, divisor)


def _attention(
    query: Node,
    key: Node,
    value: Node,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> Any:
    if dropout_p:
        raise UnsupportedError("dropout")
    scores = reductions.attention_scores(query, key, attn_mask, is_causal, scale)
    return [reductions.weighted_by_softmax(scores, reductions.for_each_head(value, query), attn_mask is not None)]


def _same(x: Node, *_: Any, **__: Any) -> Node:
    return x


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy", "_to_copy", "convert_element_type"), _same),
    **dict.fromkeys(("view", "_unsafe_view", "reshape"), shapes.reshape),
    **dict.fromkeys(("mm", "bmm"), reductions.matmul),
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), windows.adaptive_average_pool),
    **{name: _reduction(ours) for name, ours in {"sum": "add", "prod": "mul", "any": "max", "all": "min"}.items()},
    **{f"a{name}": _reduction(f"{name}imum") for name in ("max", "min")},
    **{name: partial(_extremum, f"{name}imum") for name in ("max", "min")},
    **{f"arg{name}": partial(_arg_extremum, f"{name}imum") for name in ("max", "min")},
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"reflection_pad{rank}d": partial(_pad, "reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_pad, "edge") for rank in (1, 2, 3)},
    "constant_pad_nd": partial(_pad, "constant"),
    "copy": lambda x, source, non_blocking=False: shapes.expand(source, x.shape),
    "full": lambda shape, value, *, result, **_: full(shape, value, result),
    "full_like": lambda x, value, *, result, **_: full(x.shape, value, result),
    "empty": lambda shape, *, result, **_: full(shape, 0, result),
    "scalar_tensor": lambda value, *, result, **_: full([], value, result),
    "arange": _arange,
    "iota": lambda count, *, start, step, result, **_: shapes.arange(start, step, count, result),
    "pow": _power,
    "where": lambda mask, a, b, *, result: pointwise(select, mask, p.cast(a, result), p.cast(b, result)),
    "permute": shapes.permute,
    "expand": _expand,
    "as_strided": shapes.strided,
    "broadcast_in_dim": _broadcast_in_dim,
    "squeeze": lambda x, dim=None: shapes.squeeze(x, [dim] if isinstance(dim, int) else dim),
    "unsqueeze": lambda x, dim: shapes.unsqueeze(x, [dim]),
    "select": _select,
    "slice": lambda x, dim=0, start=None, end=None, step=1: shapes.take_slice(x, dim, slice(start, end, step)),
    "slice_scatter": lambda x, y, dim=0, start=None, end=None, step=1: shapes.put_slice(
        x, y, dim, slice(start, end, step)
    ),
    "select_scatter": lambda x, y, dim, at: shapes.put_slice(
        x, shapes.unsqueeze(y, [dim]), dim, slice(at, at + 1 or None)
    ),
    "split_with_sizes": lambda x, sizes, dim=0: shapes.split(x, sizes, dim),
    "cat": lambda parts, dim=0, *, result: shapes.concatenate([p.cast(part, result) for part in parts], dim),
    "repeat": shapes.tile,
    "flip": _flip,
    "embedding": lambda table, indices, *_: shapes.take(table, [indices], wraps=False),
    "index_select": _index_select,
    "index": _index,
    "index_put": _index_put,
    "gather": _gather,
    "mean": lambda x, dim=None, keepdim=False, *, result, dtype=None: reductions.mean(
        p.cast(x, result), _dims(x, dim), keepdim
    ),
    "var": lambda *operands, **named: _variance_and_mean(*operands, **named)[0],
    "var_mean": _variance_and_mean,
    "cumsum": lambda x, dim, *, result, dtype=None: reductions.cumulative_sum(p.cast(x, result), dim),
    "_softmax": lambda x, dim, _: reductions.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: reductions.softmax(x, dim, logarithm=True),
    "native_layer_norm": lambda x, shape, scale, bias, eps: reductions.normalize(
        x, range(-len(shape), 0), eps, scale, bias
    ),
    "_native_batch_norm_legit_no_training": lambda x, scale, bias, mean, variance, _, eps: [
        reductions.batch_norm(x, scale, bias, mean, variance, eps),
        full([0], 0, x.dtype),
        full([0], 0, x.dtype),
    ],
    "addmm": lambda addend, a, b, *, beta=1, alpha=1: reductions.gemm(a, b, addend, alpha, beta),
    "convolution": _convolution,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
}
"""These take ATen's own arguments, and `result`, the result's type, if they name it."""
