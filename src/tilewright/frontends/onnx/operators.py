"""ONNX's operators in terms of ours. Parameters take the inputs in order and the attributes by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from onnx import helper

from tilewright.diagnostics import UnsupportedError
from tilewright.graph.nodes import Node, constant, dtype_for, full
from tilewright.graph.ops import pointwise as p
from tilewright.graph.ops import reductions, shapes, windows
from tilewright.graph.ops.pointwise import FUNCTIONS, pointwise
from tilewright.graph.terms import Term, select, widened
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.index import ceil_div

Operator = Callable[..., Node | Sequence[Node]]
Ints = Sequence[int]
OPERATORS: dict[str, Operator] = {}


def _operator(*names: str) -> Callable[[Operator], Operator]:
    def register(function: Operator) -> Operator:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def _elementwise(name: str) -> Operator:
    return lambda *operands: pointwise(FUNCTIONS[name], *operands)


def _variadic(name: str) -> Operator:
    return lambda *operands: reduce(partial(pointwise, FUNCTIONS[name]), operands)


_SAME_NAME = """Abs Acos Acosh And Asin Asinh Atan Atanh Ceil Cos Cosh Div Erf Exp Floor IsNaN Log Mul Neg Not Or
    Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh Where Xor"""
_RENAMED = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_RENAMED |= {f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor", "Not")}
OPERATORS |= {name: _elementwise(name.lower()) for name in _SAME_NAME.split()}
OPERATORS |= {name: _elementwise(ours) for name, ours in _RENAMED.items()}
OPERATORS |= {
    "Add": reductions.add,
    "Sum": _variadic("add"),
    "Max": _variadic("maximum"),
    "Min": _variadic("minimum"),
    "Mean": lambda *xs: pointwise(lambda *terms: reduce(FUNCTIONS["add"], terms) / len(terms), *xs),
    "Identity": lambda x: x,
    "Mod": lambda a, b, fmod=0: pointwise(FUNCTIONS["fmod" if fmod else "remainder"], a, b),
    "Gelu": lambda x, approximate="none": pointwise(partial(p.gelu, approximate=approximate), x),
    "CastLike": lambda x, like, saturate=1, round_mode="up": _converted(x, like.dtype),
    "Cast": lambda x, to, saturate=1, round_mode="up": _converted(x, dtype_for(helper.tensor_dtype_to_np_dtype(to))),
    "Shape": lambda x, start=0, end=None: constant(np.array(x.shape[start:end], np.int64)),
    "Size": lambda x: constant(np.array(x.size, np.int64)),
    "Flatten": lambda x, axis=1: shapes.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]),
    "Transpose": lambda x, perm=None: shapes.permute(x, perm or range(x.rank)[::-1]),
    "Concat": lambda *parts, axis: shapes.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: shapes.take(x, [indices], axis),
    "GatherElements": lambda x, indices, axis=0: shapes.take_along(x, indices, axis),
    "MatMul": lambda a, b: reductions.matmul(a, b),
    "Softmax": lambda x, axis=-1: reductions.softmax(x, axis),
    "LogSoftmax": lambda x, axis=-1: reductions.softmax(x, axis, logarithm=True),
    "GlobalAveragePool": lambda x: reductions.mean(x, range(2, x.rank), True),
    "GlobalMaxPool": lambda x: reductions.reduce_dims("maximum", x, range(2, x.rank), True),
}


def _converted(x: Node, dtype: DType) -> Node:
    if dtype.is_float and dtype.numpy.itemsize == 1:
        raise UnsupportedError("a conversion to 8-bit floats")
    return p.cast(x, dtype)


@_operator("Constant")
def _constant(
    value: Array | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Node:
    if value is not None:
        return constant(value)
    if value_float is not None or value_floats is not None:
        return constant(np.array(value_floats if value_float is None else value_float, np.float32))
    return constant(np.array(value_ints if value_int is None else value_int, np.int64))


@_operator("ConstantOfShape")
def _constant_of_shape(shape: Ints, value: Array | None = None) -> Node:
    return full(shape, 0, DType.F32) if value is None else full(shape, value.item(), dtype_for(value.dtype))


@_operator("Pow")
def _power(x: Node, exponent: Node) -> Node:
    if exponent.contents is not None and not exponent.rank and x.dtype.is_float:
        return p.power(x, float(exponent.contents))
    return p.power(x, exponent)


@_operator("Clip")
def _clip(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    x = pointwise(p.maximum, x, low) if low else x
    return pointwise(p.minimum, x, high) if high else x


@_operator("IsInf")
def _is_infinite(x: Node, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    return pointwise(lambda a: p.equal(a, -math.inf) * detect_negative + p.equal(a, math.inf) * detect_positive, x)


@_operator("Dropout")
def _dropout(x: Node, ratio: float = 0.5, training_mode: bool = False, seed: int = 0) -> Sequence[Node]:
    if training_mode and ratio:
        raise UnsupportedError("`training_mode`")
    return x, full(x.shape, True, DType.BOOL)


# Shapes


@_operator("Reshape")
def _reshape(x: Node, shape: Ints, allowzero: int = 0) -> Node:
    return shapes.reshape(x, [size if size or allowzero else x.shape[dim] for dim, size in enumerate(shape)])


@_operator("Squeeze")
def _squeeze(x: Node, axes: Ints | None = None) -> Node:
    return shapes.squeeze(x, axes)


@_operator("Unsqueeze")
def _unsqueeze(x: Node, axes: Ints) -> Node:
    return shapes.unsqueeze(x, np.ravel(axes).tolist())


@_operator("Expand")
def _expand(x: Node, shape: Ints) -> Node:
    return shapes.expand(x, shape)


@_operator("Tile")
def _tile(x: Node, repeats: Ints) -> Node:
    return shapes.tile(x, repeats)


@_operator("Slice")
def _slice(x: Node, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Node:
    for axis, *part in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        x = shapes.take_slice(x, axis, slice(max(part[0], -x.shape[axis]), *part[1:]))
    return x


@_operator("Split")
def _split(x: Node, split: Ints | None = None, axis: int = 0, num_outputs: int = 0, outputs: int = 1) -> list[Node]:
    part = ceil_div(size := x.shape[axis], outputs)
    return shapes.split(x, split or [max(min(part, size - n * part), 0) for n in range(outputs)], axis)


@_operator("Pad")
def _pad(x: Node, pads: Ints, value: Array | None = None, axes: Ints | None = None, mode: str = "constant") -> Node:
    dims = [x.dim(axis) for axis in axes or range(x.rank)]
    widths = dict(zip(dims, zip(pads[: len(dims)], pads[len(dims) :], strict=True), strict=True))
    for dim, (before, after) in widths.items() if mode != "constant" else ():  # ONNX crops before it pads.
        x = shapes.take_slice(x, dim, slice(max(-before, 0), min(after, 0) or None))
        widths[dim] = max(before, 0), max(after, 0)
    return shapes.pad(x, [widths.get(dim, (0, 0)) for dim in range(x.rank)], mode, 0 if value is None else value.item())


@_operator("Trilu")
def _triangle(x: Node, k: int = 0, upper: int = 1) -> Node:
    return shapes.triangle(x, np.asarray(k).item(), bool(upper))


@_operator("Range")
def _range(start: Array, limit: Array, delta: Array, stash_type: int = 1) -> Node:
    count = math.ceil((limit.item() - start.item()) / delta.item())
    return shapes.arange(start.item(), delta.item(), count, dtype_for(start.dtype))


@_operator("GatherND")
def _gather_points(x: Node, indices: Node, batch_dims: int = 0) -> Node:
    rank, count = indices.rank - 1, indices.shape[-1]
    batch = [shapes.along(shapes.arange(0, 1, x.shape[dim], DType.I32), dim, rank) for dim in range(batch_dims)]
    return shapes.take(x, [*batch, *(shapes.squeeze(each, [-1]) for each in shapes.split(indices, [1] * count, -1))])


@_operator("DepthToSpace")
def _depth_to_space(x: Node, blocksize: int, mode: str = "DCR") -> Node:
    (n, _, height, width), side = x.shape, blocksize
    parts, order = ([side, side, -1], [3, 4, 1, 5, 2]) if mode == "DCR" else ([-1, side, side], [1, 4, 2, 5, 3])
    blocks = shapes.permute(shapes.reshape(x, [n, *parts, height, width]), [0, *order])
    return shapes.reshape(blocks, [n, -1, height * side, width * side])


# Reductions


def _reduction(finish: Callable[[Node, Ints, bool], Node]) -> Operator:
    def operator(x: Node, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Node:
        return finish(x, axes or ([] if noop_with_empty_axes else range(x.rank)), bool(keepdims))

    return operator


def _arg_extremum(primitive: str) -> Operator:
    def operator(x: Node, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
        return reductions.arg_extremum(primitive, x, axis, bool(keepdims), bool(select_last_index))

    return operator


_REDUCTIONS = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMax": "maximum", "ReduceMin": "minimum"}
OPERATORS |= {name: _reduction(partial(reductions.reduce_dims, ours)) for name, ours in _REDUCTIONS.items()}
OPERATORS |= {"ArgMax": _arg_extremum("maximum"), "ArgMin": _arg_extremum("minimum")}
OPERATORS["ReduceMean"] = _reduction(reductions.mean)


@_operator("ReduceLogSumExp")
@_reduction
def _log_sum_exp(x: Node, axes: Ints, keep: bool) -> Node:
    if not x.dtype.is_float:
        raise UnsupportedError("integers")

    def finite(peak: Term) -> Term:
        return select(p.absolute(peak) < math.inf, peak, 0)

    peak = pointwise(finite, reductions.reduce_dims("max", x, axes, True))
    weights = pointwise(lambda a, b: p.exp(a - b), x, peak, dtype=widened(x.dtype))
    total = reductions.reduce_dims("add", weights, axes, keep)
    return pointwise(lambda a, b: p.log(a) + b, total, shapes.reshape(peak, total.shape), dtype=x.dtype)


@_operator("CumSum")
def _cumulative_sum(x: Node, axis: int, exclusive: int = 0, reverse: int = 0) -> Node:
    return reductions.cumulative_sum(x, np.asarray(axis).item(), bool(exclusive), bool(reverse))


@_operator("Gemm")
def _gemm(
    a: Node, b: Node, c: Node | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Node:
    return reductions.gemm(shapes.transposed(a) if transA else a, shapes.transposed(b) if transB else b, c, alpha, beta)


@_operator("BatchNormalization")
def _batch_norm(
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Node:
    if training_mode:
        raise UnsupportedError("`training_mode`")
    return reductions.batch_norm(x, scale, bias, mean, variance, epsilon)


@_operator("LayerNormalization")
def _layer_norm(
    x: Node, scale: Node, bias: Node | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Node]:
    result, *statistics = reductions.normalize(x, range(x.dim(axis), x.rank), epsilon, scale, bias)
    return [result, *(p.cast(each, DType.F32) for each in statistics)]


@_operator("InstanceNormalization")
def _instance_norm(x: Node, scale: Node, bias: Node, epsilon: float = 1e-5) -> Node:
    return reductions.normalize(x, range(2, x.rank), epsilon, *(shapes.along(v, 1, x.rank) for v in (scale, bias)))[0]


# Windows


def _windows(
    x: Node, sizes: Ints, strides: Ints, dilations: Ints, pads: Ints | None, auto_pad: str, ceil: int = 0
) -> list[windows.Window]:
    before, after = (pads[: len(sizes)], pads[len(sizes) :]) if pads else ([0], [0])
    if auto_pad.startswith("SAME"):
        plain = zip(windows.windows(sizes, strides, dilations), x.shape[2:], strict=True)
        totals = [max((ceil_div(length, w.stride) - 1) * w.stride + w.reach - length, 0) for w, length in plain]
        before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        after = [total - first for total, first in zip(totals, before, strict=True)]
    return windows.windows(sizes, strides, dilations, before, after, ceil=bool(ceil))


@_operator("Conv")
def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1,),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints | None = None,
    strides: Ints = (1,),
) -> Node:
    return windows.convolve(x, weight, bias, _windows(x, weight.shape[2:], strides, dilations, pads, auto_pad), group)


@_operator("ConvTranspose")
def _transposed_convolution(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1,),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    pads: Ints | None = None,
    strides: Ints = (1,),
) -> Node:
    if auto_pad.startswith("SAME"):
        raise UnsupportedError(f"`auto_pad` {auto_pad}")
    slides = _windows(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return windows.convolve_transposed(x, weight, bias, slides, output_padding or [0] * len(slides), group)


@_operator("MaxPool")
def _max_pool(
    x: Node,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (1,),
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints = (1,),
) -> Node:
    return windows.max_pool(x, _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode))


@_operator("AveragePool")
def _average_pool(
    x: Node,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (1,),
    pads: Ints | None = None,
    strides: Ints = (1,),
) -> Node:
    slides = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    # ONNX's own tests count what `ceil_mode` adds as padding. ONNX Runtime and PyTorch do not.
    return windows.average_pool(x, slides, False, math.prod(kernel_shape) if count_include_pad else None)
