"""Programs of scalar code: every primitive in every type, gathers, scatters and scans."""

from functools import partial

import numpy as np
from numpy.testing import assert_array_equal

from tests.metalium.rig import Rig
from tests.sim.values_harness import normal
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, less
from tilewright.ir.primitives import COMPARISONS, CONVERSIONS, PRIMITIVES, evaluate
from tilewright.machine.formats import Format
from tilewright.mesh.program import Role, ScalarCode
from tilewright.mesh.scalar_ops import COLUMN, ROW, Accumulate, Compute, Deposit, Evaluate, Fetch, Get, Literal, Put
from tilewright.mesh.tile_ops import Tiles

BOOL, I32, I64, F32, F64 = DType.BOOL, DType.I32, DType.I64, DType.F32, DType.F64
R, C = Expr.of(ROW), Expr.of(COLUMN)
COUNT = 128

FUNCTIONS = {"exp", "exp2", "log", "log2", "rsqrt", "sin", "cos", "atan", "tanh", "erf", "pow"}
"""Right to a few units in the last place. All else is exact."""
_ON_FLOATS = (FUNCTIONS - {"pow"}) | {"sqrt", "floor", "ceil", "trunc"}
_ON_INTEGERS = {name for name in PRIMITIVES if name[0] == "u"} | {"and", "or", "xor", "shl", "shr"}
FLOAT = set(PRIMITIVES) - CONVERSIONS - _ON_INTEGERS - {"select"}
INTEGER = set(PRIMITIVES) - CONVERSIONS - _ON_FLOATS - {"select"}


def _integer(dtype):
    return DType.of(np.dtype(f"i{dtype.numpy.itemsize}"))


def _samples(dtype):
    """Two operands: every pair of some awkward values, and then random ones of many sizes."""
    rng = np.random.default_rng(0)
    if dtype is BOOL:
        return rng.random((2, COUNT)) < 0.5
    if dtype.is_float:
        values = rng.standard_normal((2, COUNT)) * np.exp2(rng.integers(-4, 5, (2, COUNT)))
        values[0, -16:] *= np.exp2(np.linspace(-140, 120, 16) * (7 if dtype is F64 else 1))
        edge = [0, -0.0, 1, -2, 0.5, np.inf, -np.inf, np.nan]
    else:
        least, most = dtype.limits
        values = rng.integers(least, most, (2, COUNT)) >> rng.integers(0, 8 * dtype.numpy.itemsize, (2, COUNT))
        values[1, -16:] = rng.integers(0, 8 * dtype.numpy.itemsize, 16)
        edge = [0, 1, -1, least, most, 7, -7, 64]
    values[:, :64] = np.reshape(np.meshgrid(edge, edge), (2, 64))
    with np.errstate(over="ignore"):
        return values.astype(dtype.numpy)


def _words(values):
    """The two halves of each value's bits."""
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.stack([bits, bits >> 32]).astype(np.int32)


def _get(name, dtype, block, row, column):
    halves = [Get(f"{name} {half}", I64, block, Expr(row + half), column) for half in (0, 1)]
    join = [
        Compute(f"{name} high", I64, "shl", (f"{name} 1", "32")),
        Compute(f"{name} low", I64, "and", (f"{name} 0", "mask")),
        Compute(f"{name} both", I64, "or", (f"{name} high", f"{name} low")),
        Compute(f"{name} bits", dtype if dtype is BOOL else _integer(dtype), "cast", (f"{name} both",)),
    ]
    return [*halves, *join, Compute(name, dtype, "bitcast" if dtype.is_float else "cast", (f"{name} bits",))]


def _put(name, dtype, block, row):
    steps = [Compute(f"{name} bits", _integer(dtype), "bitcast" if dtype.is_float else "cast", (name,))]
    steps.append(Put(f"{name} bits", block, Expr(row), C))
    if dtype.numpy.itemsize == 8:
        steps += [
            Compute(f"{name} high", I64, "shr", (f"{name} bits", "32")),
            Put(f"{name} high", block, Expr(row + 1), C),
        ]
    return steps


def _defined(primitive, operands, result):
    """Where NumPy's answer is the specification: it leaves the rest to the processor, or refuses it."""
    a = operands[0]
    if primitive in ("cast", "cast_to_unsigned") and DType.of(a.dtype).is_float and result.numpy.kind == "i":
        wide, (least, most) = a.astype(np.float64), result.limits
        return (wide > least) & (wide < most) if primitive == "cast" else (wide >= 0) & (wide < 2.0 * most)
    if primitive in ("pow", "div") and a.dtype.kind == "i":
        return operands[1] >= 0
    return np.ones(len(a), bool)


def primitives(*jobs, stride=1):
    """Each job is a primitive, its operands' type and its result's. Values pass through the buffers as their bits."""
    rig, types = Rig(), list(dict.fromkeys(dtype for _, dtype, _ in jobs))
    source = rig.feed(np.vstack([_words(operand) for dtype in types for operand in _samples(dtype)]))
    target, output = rig.drain(np.zeros((2 * len(jobs), COUNT), np.int32)), rig.tensors[-1].name
    steps = [Literal("32", I64, 32), Literal("mask", I64, 2**32 - 1)]
    for place, dtype in enumerate(types):
        for operand, row in ("a", 4 * place), ("b", 4 * place + 2):
            steps += _get(f"{operand} {dtype}", dtype, source, row, C * stride)
    for place, (primitive, dtype, result) in enumerate(jobs):
        operands = (f"a {dtype}", f"b {dtype}")[: PRIMITIVES[primitive].arity]
        steps += [Compute(f"v{place}", result, primitive, operands), *_put(f"v{place}", result, target, 2 * place)]
    # One processor does both halves of the work, so it must not wait for its own result before computing it.
    rig.after, rig.writer = [*rig.after, *rig.writer], []

    def check(outputs):
        faults = []
        for (primitive, dtype, result), (low, high) in zip(jobs, outputs[output].reshape(-1, 2, COUNT), strict=True):
            operands = _samples(dtype)[: PRIMITIVES[primitive].arity, ::stride]
            bits = (low.view(np.uint32) | high.astype(np.int64) << 32)[: operands.shape[1]]
            keep = _defined(primitive, operands, result)
            got = bits.astype(_integer(result).numpy).view(result.numpy)[keep]
            expected = evaluate(primitive, operands[:, keep], result)
            if not result.is_float:
                wrong = got != expected
            else:
                units = (64 if primitive == "pow" else 6) if primitive in FUNCTIONS else 0
                step = {F32: 2.0**-23, F64: 2.0**-52}.get(result, 2.0**-7 / 6)
                wrong = ~np.isclose(
                    got.astype("f8"), expected.astype("f8"), units * step, 1e-44 * units, equal_nan=True
                )
            if wrong.any():
                given = operands[:, keep][:, wrong][:, :3].tolist()
                faults.append(
                    f"{primitive} to {result} of {dtype} {given}: {got[wrong][:3]}, not {expected[wrong][:3]}"
                )
        assert not faults, "\n".join(faults)

    return rig.case(check, ScalarCode(Expr(1), Expr(-(-COUNT // stride)), tuple(steps), None), role=Role.WRITER)


def _on(dtype, names, **options):
    return partial(
        primitives, *[(name, dtype, BOOL if name in COMPARISONS else dtype) for name in sorted(names)], **options
    )


def _conversions(*sources):
    jobs = [("cast", source, result) for source in sources for result in DType if result is not source]
    jobs += [("ucast", source, result) for source in sources if not source.is_float for result in (I64, F32, DType.F16)]
    jobs += [
        ("cast_to_unsigned", source, result) for source in sources if source.is_float for result in (DType.I8, I64)
    ]
    return partial(primitives, *jobs)


def gather_and_scatter(format):
    """`target[2 * i] = source[index[i]]`, where some indices are outside the source and some elements are masked."""
    rig, rng, dtype = Rig(), np.random.default_rng(0), I32 if format is Format.INT32 else F32
    source, before = (rng.integers(-7, 8, (2, 35, 40)).astype(dtype.numpy) for _ in "ab")
    index = rng.integers(-100, source.size + 100, (3, 50)).astype(np.int32)
    index[0] = np.arange(1390, 1440)
    table, target = rig.tensor(source, format=format), rig.tensor(before, True, format)
    steps = (
        Get("index", I64, rig.feed(index), R, C),
        Evaluate("mask", BOOL, less(C, R + 45)),
        Literal("other", dtype, -5),
        Fetch("value", dtype, table, "index", "mask", "other", False),
        Evaluate("place", I32, R * 1380 + C * 2 - 4),
        Evaluate("stores", BOOL, call("mul", less(1, C), less(R * 1380 + C * 2 - 4, source.size))),
        Deposit("value", target, "place", "stores"),
    )
    row, column = np.indices(index.shape)
    live, place = (column < row + 45) & (index >= 0) & (index < source.size), row * 1380 + column * 2 - 4
    expected, stores = before.copy(), (column > 1) & (place < source.size)
    expected.flat[place[stores]] = np.where(live, source.take(index, mode="clip"), -5)[stores]
    scalar = ScalarCode(Expr(3), Expr(50), steps, rig.buffer(Format.INT32, 1, scratch=True))
    return rig.case(lambda outputs: assert_array_equal(outputs[target.name], expected), scalar, role=Role.READER)


def running_argmax():
    """A scan of two values at once, into a block whose tiles are in column-major order."""
    rig, array = Rig(), normal(5, 50).astype(DType.BF16.numpy)
    source, target = rig.feed(array), rig.drain(np.zeros((5, 50), np.int32))
    body = (
        Compute("wins", BOOL, "gt", ("right", "left")),
        Compute("best", DType.BF16, "select", ("wins", "right", "left")),
        Compute("where", I32, "select", ("wins", "right at", "left at")),
    )
    sides = ("left", "left at"), ("right", "right at")
    scan = Accumulate(("max", "argmax"), (DType.BF16, I32), ("x", "at"), *sides, body, ("best", "where"))
    steps = (
        Get("x", DType.BF16, source, R, C),
        Evaluate("at", I32, C),
        scan,
        Put("argmax", Tiles(target.buffer, 0, 1), R, C),
    )
    expected, name = [[row[: n + 1].astype("f4").argmax() for n in range(50)] for row in array], rig.tensors[-1].name
    scalar = ScalarCode(Expr(5), Expr(50), steps, None)
    return rig.case(lambda outputs: assert_array_equal(outputs[name], expected), scalar, role=Role.READER)


def index_expressions():
    """Every function of an index expression, with values that need 64 bits on the way."""
    rig = Rig(n=2**31 - 5, m=-77)
    n, m, c = Expr.of("n"), Expr.of("m"), C - 16
    values = [call(function, n * 3 + c, c * 5) for function in ("mul", "div", "rem", "min", "max", "and", "or", "xor")]
    values += [call(function, m + C, c) for function in ("mul", "div", "rem", "min", "max", "and", "or", "xor")]
    values += [call("div", c, 3), call("rem", c, 3), call("div", n * C, 2**33), call("select", c, n, m), less(n + C, 0)]
    values += [call("div", call("zero", c) * (2**31 - 1) + call("negative", c - 1) * (2**31 - 1), 4), Expr(-(2**31))]
    target, name = rig.drain(np.zeros((len(values), 32), np.int32)), rig.tensors[-1].name
    steps = [Evaluate(f"v{place}", I32, value) for place, value in enumerate(values)]
    steps += [Put(f"v{place}", target, Expr(place), C) for place in range(len(values))]
    variables = {**rig.scalars, COLUMN: np.arange(32)}
    expected = np.array([np.broadcast_to(value.evaluate(variables), 32) for value in values]).astype(np.int32)
    scalar = ScalarCode(Expr(1), Expr(32), tuple(steps), None)
    return rig.case(lambda outputs: assert_array_equal(outputs[name], expected), scalar, role=Role.READER)


CASES = {
    **{f"integer-{dtype}": _on(dtype, INTEGER) for dtype in (DType.I8, DType.I16, I32, I64)},
    **{f"float-{dtype}": _on(dtype, FLOAT - FUNCTIONS) for dtype in DType if dtype.is_float},
    # Soft float is slow on a simulator, so these take fewer samples.
    "functions-f32": _on(F32, FUNCTIONS, stride=3),
    "functions-f64": _on(F64, FUNCTIONS, stride=21),
    "functions-bf16": _on(DType.BF16, {"exp", "pow"}, stride=11),
    "logic": _on(BOOL, {"and", "or", "xor", "eq", "ne", "ult", "umin", "max"}),
    "convert-integers": _conversions(*(dtype for dtype in DType if not dtype.is_float)),
    "convert-floats": _conversions(*(dtype for dtype in DType if dtype.is_float)),
    **{f"gather-{format}": partial(gather_and_scatter, format) for format in Format if not format.is_block},
    "scan": running_argmax,
    "indices": index_expressions,
}
