"""Programs that exercise each operation of a sweep."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.metalium.rig import Rig, sweep
from tests.sim.values_harness import BF16, normal, tiles_of, untile, whole
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, less
from tilewright.ir.primitives import COMPARISONS, PRIMITIVES, evaluate
from tilewright.machine.formats import Format
from tilewright.mesh import program as code
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.metalium import vector
from tilewright.mesh.tile_ops import Direction, Pack, Tiles, Unpack, Vector

F32, I32 = DType.F32, DType.I32
LOGIC = "and", "or", "xor"
ROUNDINGS = {"round_bf16": DType.BF16, "round_fp16": DType.F16}

# The worst relative error allowed with 32-bit registers. A primitive that is absent must be exact.
TOLERANCES = dict.fromkeys(("add", "sub", "mul", "div", "sqrt", "rsqrt"), 2.5e-7)
TOLERANCES |= dict.fromkeys(("exp", "exp2", "log", "log2", "sin", "cos", "atan", "tanh", "erf"), 1e-6)
TOLERANCES |= {"pow": 4e-6}


class Bench(Rig):
    """Gathers sweeps, each with the array that NumPy says it gives."""

    def __init__(self, **options):
        super().__init__(**options)
        self.statements, self.expectations = [], []

    def expect(self, name, expected, dtype=np.float32, keep=np.s_[:], **tolerance):
        block = self.drain(np.zeros(expected.shape, dtype))
        self.expectations.append((name, self.tensors[-1].name, expected, keep, {"rtol": 0} | tolerance))
        return block

    def check(self, outputs):
        for name, tensor, expected, keep, tolerance in self.expectations:
            assert_allclose(outputs[tensor][keep], expected[keep], err_msg=name, **tolerance)

    def done(self):
        return self.case(self.check, *self.statements)


def _operands(primitive, dtype):
    rng = np.random.default_rng(0)
    if dtype is I32:
        a, b = (rng.integers(-(2**31), 2**31, (32, 32)) >> rng.integers(0, 32, (32, 32)) for _ in "ab")
        edge = [0, 1, -1, 2**31 - 1, -(2**31), 2**24 + 1, 7, -7]
        a[:8, :8], b[:8, :8] = np.meshgrid(edge, edge)
        b = rng.integers(0, 34, b.shape) if "sh" in primitive else b
        b = np.where(b == 0, 3, b) if primitive in ("div", "rem") else b
        return a.astype(np.int32), b.astype(np.int32)
    a, b = (normal(32, 32, seed=seed) * np.exp2(rng.integers(-6, 4, (32, 32)), dtype="f4") for seed in (1, 2))
    if primitive in LOGIC:
        return (a > 0).astype("f4"), (b > 0).astype("f4")
    if primitive in ("log", "log2", "sqrt", "rsqrt", "pow", "cast_to_unsigned"):
        a, b = abs(a), b / 4
    if primitive in (*ROUNDINGS, "cast", "cast_to_unsigned", "floor", "ceil", "trunc"):
        a *= np.exp2(rng.integers(-22, 26, a.shape), dtype="f4")
        a[0, :8] = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 2**-25, 3 * 2**-25]
    if primitive in (*COMPARISONS, "minimum", "maximum"):
        edge = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-37]
        a[:8, :8], b[:8, :8] = np.meshgrid(edge, edge)
    return a, b


def _reference(primitive, operands, dtype):
    if primitive in ROUNDINGS:
        with np.errstate(over="ignore"):
            return operands[0].astype(ROUNDINGS[primitive].numpy).astype("f4")
    if primitive in LOGIC and dtype is F32:
        return evaluate(primitive, [operand != 0 for operand in operands], F32)
    if primitive in COMPARISONS:
        return evaluate(primitive, operands, DType.BOOL).astype("f4")
    other = F32 if dtype is I32 else I32
    return evaluate(primitive, operands, other if "cast" in primitive else dtype)


def vector_primitives(names, dtype, wide=True):
    """One sweep for each primitive, over its own tiles of three buffers."""
    rig, names, storage = Rig(wide=wide, exact=wide), sorted(names), dtype.numpy if wide else BF16
    pairs = [[operand.astype(storage) for operand in _operands(name, dtype)] for name in names]
    condition = (normal(32, 32) > 0).astype("f4" if wide else BF16)
    lhs, rhs = (rig.feed(np.vstack(column)) for column in zip(*pairs, strict=True))
    mask, sweeps, expected = rig.feed(condition), [], []
    kinds = {"f": "f4", "i": "i4"} if wide else {"f": BF16}
    targets = {kind: (rig.drain(np.zeros((32 * len(names), 32), t)), rig.tensors[-1].name) for kind, t in kinds.items()}
    for place, (name, pair) in enumerate(zip(names, pairs, strict=True)):
        arity, operands = 1 if name in ROUNDINGS else PRIMITIVES[name].arity, [a.astype(dtype.numpy) for a in pair]
        values = _reference(name, [condition != 0, *operands] if arity == 3 else operands[:arity], dtype)
        target, tensor = targets[values.dtype.kind]
        at = [Tiles(block.buffer, 1, 1, Expr(place)) for block in (lhs, rhs, target)]
        loads = Unpack(0, at[0]), Unpack(1, at[1]), Unpack(2, mask)
        register, sources = {1: (0, (0,)), 2: (2, (0, 1)), 3: (1, (2, 0, 1))}[arity]
        sweeps.append(sweep(1, 1, *loads[:arity], Vector(register, name, sources, dtype), Pack(register, at[2])))
        expected.append((tensor, values))

    def check(outputs):
        faults = []
        for place, (name, (tensor, values)) in enumerate(zip(names, expected, strict=True)):
            got = outputs[tensor][32 * place : 32 * place + 32]
            tolerance = 0 if dtype is I32 else TOLERANCES.get(name, 0) if wide else 2**-7
            wrong = ~np.isclose(got, values, rtol=tolerance, atol=2e-6 * (name == "rem"), equal_nan=True)
            if wrong.any():
                a, b = (operand[wrong][:4] for operand in pairs[place])
                faults.append(f"{name} ({wrong.sum()}) of {a}, {b} gave {got[wrong][:4]}, not {values[wrong][:4]}")
        assert not faults, "\n".join(faults)

    return rig.case(check, *sweeps)


def registers(wide):
    """Unpacking, filling, moving and spreading, over several sections of several tiles."""
    bench, storage = Bench(wide=wide, exact=wide, scale=1.5), np.float32 if wide else BF16
    array = normal(128, 64).astype(storage).astype("f4")
    source, tiles, rounding = bench.feed(array.astype(storage)), tiles_of(array), {"rtol": 2e-7 if wide else 2**-7}

    def add(name, expected, *steps, **tolerance):
        target = bench.expect(name, expected, storage, **tolerance)
        bench.statements.append(sweep(4, 2, *steps, Pack(steps[-1].register, target), section=(2, 1)))

    add("transpose", untile(tiles.swapaxes(2, 3)), Unpack(1, source, transpose=True))
    add("move", array, Unpack(1, source), ops.Move(0, 1, F32))
    add("zero", array, Unpack(1, source), Vector(0, "add", (0, 1), F32))
    for direction, first in (Direction.DOWN, tiles[:, :, :1]), (Direction.ACROSS, tiles[..., :1]):
        add(direction, untile(np.broadcast_to(first, tiles.shape)), Unpack(1, source), ops.Spread(1, direction))
    fill = ops.Fill(1, Expr.of("scale"), F32)
    add("fill", array * 1.5, Unpack(0, source), fill, Vector(0, "mul", (0, 1), F32), **rounding)
    immediates = Vector(0, "max", (0,), F32, -0.5), Vector(0, "sub", (0,), F32, 2.0)
    add("immediate", np.maximum(array, -0.5) - 2, Unpack(0, source), *immediates, **rounding)
    flipped = untile(tiles.swapaxes(2, 3))
    add(
        "transpose, root",
        np.sqrt(abs(flipped)),
        Unpack(0, source, True),
        *[Vector(0, name, (0,), F32) for name in ("abs", "sqrt")],
        **rounding,
    )
    for direction, first in (
        (Direction.DOWN, tiles[..., :1].swapaxes(2, 3)),
        (Direction.ACROSS, tiles[:, :, :1].swapaxes(2, 3)),
    ):
        add(
            f"transpose, {direction}",
            untile(np.broadcast_to(first, tiles.shape)),
            Unpack(0, source, True),
            ops.Spread(0, direction),
        )
    running = bench.expect("transpose, cumsum", np.cumsum(flipped, axis=0), storage, atol=2e-5 if wide else 0.25)
    bench.statements.append(sweep(4, 2, Unpack(0, source, True), ops.Cumsum(0), Pack(0, running)))
    running = bench.expect("cumsum", np.cumsum(array, axis=0), storage, atol=2e-5 if wide else 0.25)
    bench.statements.append(sweep(4, 2, Unpack(0, source), ops.Cumsum(0), Pack(0, running)))
    return bench.done()


def reductions(dtype, wide=True):
    """Fold three tiles into one, and collapse that along each direction."""
    bench, storage = Bench(wide=wide, exact=wide), dtype.numpy if wide else BF16
    array = normal(64, 96).astype(storage) if dtype is F32 else (normal(64, 96) * 1e8).astype(np.int32)
    source, tiles = bench.feed(array), tiles_of(array.astype(dtype.numpy))
    for primitive, function in ("add", np.add), ("min", np.minimum), ("max", np.maximum):
        for direction, axis, keep in (Direction.DOWN, 2, np.s_[::32]), (Direction.ACROSS, 3, np.s_[:, 0]):
            reduced = function.reduce(tiles, (1, axis), dtype.numpy, keepdims=True)
            slack = 0 if dtype is I32 or primitive != "add" else 1e-5 if wide else 0.25
            expected = untile(np.broadcast_to(reduced, (2, 1, 32, 32)))
            target = bench.expect(f"{primitive} {direction}", expected, storage, keep, atol=slack)
            steps = ops.Fold(0, primitive, source, 2, 1, 1, dtype), ops.Collapse(0, primitive, direction, dtype)
            bench.statements.append(sweep(2, 1, Unpack(0, source), *steps, Pack(0, target), section=(2, 1)))
    return bench.done()


def matrix_unit(wide):
    """Element-wise operations, and products with transposed tiles and with vector work in the same section."""
    bench = Bench(wide=wide, exact=False)
    a, b = normal(64, 64).astype(BF16), normal(64, 64, seed=1)
    lhs, rhs, a = bench.feed(a), bench.feed(b), a.astype("f4")
    for primitive, expected in ("add", a + b), ("sub", a - b), ("mul", a * b):
        target = bench.expect(primitive, expected, atol=0.02 if wide else 0.1)
        steps = Unpack(1, lhs), ops.Combine(1, primitive, lhs, rhs), Pack(1, target)
        bench.statements.append(sweep(2, 2, *steps, section=(1, 2)))
    slack = 0.1 if wide else 0.6
    product = ops.Matmul(0, lhs, Tiles(rhs.buffer, 1, 2), 2, transpose=True)
    bench.statements.append(sweep(2, 2, product, Pack(0, bench.expect("a b'", a @ b.T, atol=slack)), section=(2, 1)))
    target = bench.expect("fused", np.maximum(a @ b + a, 0), atol=slack)
    steps = Unpack(0, lhs), ops.Matmul(0, lhs, rhs, 2), Vector(0, "max", (0,), F32, 0.0), Pack(0, target)
    bench.statements.append(sweep(2, 2, *steps, section=(1, 2)))
    target = bench.expect("moved", a @ b, atol=slack)
    steps = ops.Matmul(0, lhs, rhs, 2), ops.Move(1, 0, F32), Pack(1, target)
    bench.statements.append(sweep(2, 2, *steps, section=(2, 1)))
    return bench.done()


def formats():
    """Every format through the unpacker and the packer in turn, with exact tiles and a matmul between them."""
    rig, array, sweeps, names = Rig(), np.random.default_rng(0).integers(-7, 8, (32, 64)), [], []
    for format in (*Format, Format.FP32):
        typed = array.astype("i4" if format is Format.INT32 else "f4")
        source, target = rig.tensor(typed, format=format), rig.tensor(np.zeros_like(typed), True, format)
        first, second = rig.block(source), rig.block(target)
        rig.produce(first, code.Read(source, Expr(), whole(source), first), code.ReadBarrier())
        rig.consume(second, code.Write(target, Expr(), whole(target), second))
        copy = sweep(1, 2, Unpack(0, first), Pack(0, second))
        sweeps += [code.Wait(first.buffer), code.Reserve(second.buffer), copy, code.Push(second.buffer)]
        sweeps.append(code.Pop(first.buffer))
        names.append(target.name)

    def check(outputs):
        for name in names:
            assert_array_equal(outputs[name], array)

    return rig.case(check, *sweeps)


def packing():
    """The packer rounds fp32 registers into each narrower format."""
    rig, array, sweeps, errors = Rig(), normal(64, 64), [], {}
    array[0, :4] = 1 + np.array([1, 3, 5, 7]) / 256
    source = rig.feed(array)
    for format, error in (Format.BF16, 2**-8), (Format.BFP8, 2**-6), (Format.BFP4, 2**-2):
        target = rig.tensor(np.zeros_like(array), True, format)
        block = rig.block(target)
        rig.consume(block, code.Write(target, Expr(), whole(target), block))
        sweeps += [code.Reserve(block.buffer), sweep(2, 2, Unpack(0, source), Pack(0, block)), code.Push(block.buffer)]
        errors[target.name] = error

    def check(outputs):
        for name, error in errors.items():
            rows = (outputs[name] - array).reshape(-1, 16)
            assert (abs(rows) <= error * abs(array).reshape(-1, 16).max(axis=1, keepdims=True)).all()

    return rig.case(check, *sweeps)


def scratch_and_peek():
    """Sum a tile into scratch as many times as a tensor says, and read the sum back after a fence."""
    bench, array = Bench(), normal(32, 32)
    count, source = bench.feed(np.full((32, 32), 4, np.int32)), bench.feed(array)
    total = Tiles(bench.buffer(Format.FP32, 2, scratch=True, exact=True), 1, 1, Expr(1))
    bench.statements += [
        code.Peek("count", count.buffer),
        code.Loop("k", Expr.of("count"), (sweep(1, 1, Unpack(0, source), Pack(0, total, less(0, Expr.of("k")))),)),
        code.Fence(bench.buffer(Format.BF16, 1)),
        sweep(1, 1, Unpack(0, total), Pack(0, bench.expect("sum", 4 * array, rtol=2e-7))),
        sweep(1, 1, ops.Fill(0, -Expr.of("count"), I32), Pack(0, bench.expect("fill", np.full((32, 32), -4), "i4"))),
    ]
    return bench.done()


_LIBRARY = set(vector.VENDOR[F32])
_NARROW = {name for name in vector.primitives(F32) if "cast" not in name} - {"rem", "minimum", "maximum"}
CASES = {
    "vector-f32": partial(vector_primitives, vector.primitives(F32) - _LIBRARY, F32),
    "vector-f32-library": partial(vector_primitives, _LIBRARY, F32),
    "vector-i32": partial(vector_primitives, vector.primitives(I32), I32),
    "vector-narrow": partial(vector_primitives, _NARROW - _LIBRARY - COMPARISONS, F32, wide=False),
    "vector-narrow-library": partial(vector_primitives, _NARROW & _LIBRARY, F32, wide=False),
    "registers": partial(registers, wide=True),
    "registers-narrow": partial(registers, wide=False),
    "reductions-f32": partial(reductions, F32),
    "reductions-i32": partial(reductions, I32),
    "reductions-narrow": partial(reductions, F32, wide=False),
    "matrix": partial(matrix_unit, wide=True),
    "matrix-narrow": partial(matrix_unit, wide=False),
    "formats": formats,
    "packing": packing,
    "scratch": scratch_and_peek,
}
