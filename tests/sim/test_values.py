"""The data that hand-built programs leave in their tensors, against NumPy."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from scipy.special import erf

from tests.sim.programs import multicast_matmul
from tests.sim.values_harness import BF16, MACHINE, Rig, normal, tiles_of, untile, whole
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, equal, less
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh import program as code
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.program import CORE_X, Edge, Region
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.values import Values
from tilewright.mesh.tile_ops import Direction, Tiles

F32, I32 = DType.F32, DType.I32
X = Expr.of(CORE_X)


def sweep(operands, build, shape=None, dtype=np.float32, section=(1, 1), **settings):
    """Run the operations that `build` gives for the operands' blocks, and return register 0."""
    rig = Rig(**settings)
    result = np.zeros(shape or operands[0].shape, dtype)
    blocks = [rig.feed(operand) for operand in operands]
    target = rig.drain(result)
    rows, columns = (size // 32 for size in result.shape)
    rig.run(code.Sweep(rows, columns, *section, (*build(*blocks), ops.Pack(0, target))))
    return result


def vector(primitive, *operands, dtype=np.float32):
    held = DType.of(operands[-1].dtype)
    operation = ops.Vector(0, primitive, tuple(range(len(operands))), held)
    return sweep(operands, lambda *blocks: [*map(ops.Unpack, range(3), blocks), operation], dtype=dtype)


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-(2**31), 2**31, shape).astype(np.int32)


def small(*shape, seed=0):
    """Floats that every fidelity multiplies exactly."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def copy(source, target, region=None, *, read=None, pad=None, floats=True, views=({}, {})):
    rig = Rig()
    tensors = [rig.tensor(source, **views[0]), rig.tensor(target, written=True, **views[1])]
    block = rig.block(tensors[0])
    padding = [] if pad is None else [code.Pad(read, block, pad)]
    rig.produce(block, code.Read(tensors[0], Expr(), read or whole(tensors[0]), block), code.ReadBarrier(), *padding)
    rig.consume(block, code.Write(tensors[1], Expr(), region or whole(tensors[1]), block))
    rig.run(floats=floats)
    return target


@pytest.mark.parametrize(
    "dtype", [np.float32, BF16, np.float16, ml_dtypes.float8_e5m2, np.int32, np.int16, np.int8, np.bool_]
)
def test_a_ragged_batch_survives_the_trip(dtype):
    source = (normal(3, 45, 70) * 20).astype(np.int8).astype(dtype)
    np.testing.assert_array_equal(copy(source, np.zeros_like(source)), source)


def test_only_integers_are_committed_when_asked():
    assert not copy(normal(32, 32), np.zeros((32, 32), np.float32), floats=False).any()
    assert copy(integers(32, 32), np.zeros((32, 32), np.int32), floats=False).all()


def test_a_strided_view_leaves_its_gaps_and_stops_at_the_end_of_memory():
    source, target = normal(40, 50), np.full(3 + 39 * 60 + 20, 7, np.float32)
    copy(source, target, views=({}, {"start": 3, "shape": (40, 50), "strides": (60, 1)}))
    expected = np.full((40, 60), 7, np.float32)
    expected[:, 3:53] = source
    np.testing.assert_array_equal(target, expected.reshape(-1)[: target.size])


def test_padding_may_hold_anything():
    source = normal(100)
    result = copy(source, np.ones((32, 32), np.float32), views=({"shape": (4, 30), "strides": (30, 1)}, {}))
    expected = np.pad(np.pad(source, (0, 20)).reshape(4, 30), ((0, 28), (0, 2)), constant_values=np.nan)
    np.testing.assert_array_equal(result, expected)


def test_elements_that_were_not_written_keep_more_precision_than_their_format():
    source, target = normal(32, 32), normal(32, 32, seed=1)
    expected = np.concatenate([source[:5].astype(BF16).astype(np.float32), target[5:]])
    copy(source, target, Region(1, 1, (Edge(1, 0, Expr(5)),)), views=({"format": Format.BF16},) * 2)
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("seed", range(12))
def test_regions(seed):
    rng = np.random.default_rng(seed)
    lines = [(*rng.integers(-2, 3, 2).tolist(), int(rng.integers(-20, 150))) for _ in range(seed % 3 + 1)]
    region = Region(3, 4, tuple(Edge(down, across, Expr(bound)) for down, across, bound in lines))
    rows, columns = np.indices((96, 128))
    sides = [down * rows + across * columns < bound for down, across, bound in lines]
    inside, source = np.all(sides, axis=0), normal(96, 128)
    present = np.kron(np.all([tiles_of(side).any(axis=(2, 3)) for side in sides], axis=0), np.ones((32, 32)))
    np.testing.assert_array_equal(copy(source, np.ones_like(source), region), np.where(inside, source, 1))
    np.testing.assert_array_equal(copy(source, np.ones_like(source), read=region), np.where(present, source, np.nan))
    padded = copy(source, np.ones_like(source), read=region, pad=-np.inf)
    np.testing.assert_array_equal(padded, np.where(inside, source, -np.inf))


def test_an_integer_block_is_padded_with_an_integer():
    source = integers(32, 32)
    padded = copy(source, np.zeros_like(source), read=Region(1, 1, (Edge(0, 1, Expr(9)),)), pad=-(2.0**31))
    np.testing.assert_array_equal(padded, np.where(np.arange(32) < 9, source, -(2**31)))


@pytest.mark.parametrize("retained", [False, True])
def test_a_slot_keeps_its_tiles_for_another_lap_only_if_retained(retained):
    rig, source, target = Rig(), normal(64, 32), np.zeros((128, 32), np.float32)
    tensors, lap = (rig.tensor(source), rig.tensor(target, written=True)), Expr.of("lap")
    block = Tiles(rig.buffer(Format.FP32, 1, slots=2, retained=retained), 1, 1)
    rig.produce(block, code.When(less(lap, 2), (code.Read(tensors[0], lap, Region(1, 1), block), code.ReadBarrier())))
    rig.consume(block, code.Write(tensors[1], lap, Region(1, 1), block))
    rig.run(laps=4)
    np.testing.assert_array_equal(target, np.concatenate([source, source if retained else source * np.nan]))


def test_each_receiver_of_a_multicast_has_its_own_copy():
    rig, source, target = Rig(cores=(3, 1)), normal(32, 32), np.zeros((32, 96), np.float32)
    tensor = rig.tensor(source)
    block, everyone = rig.block(tensor), code.Cores(Expr(), Expr(), 3, 1)
    sending = (
        code.Read(tensor, Expr(), Region(1, 1), block),
        code.ReadBarrier(),
        code.Multicast(block.buffer, everyone),
        code.SetSemaphore(0, 1),
        code.MulticastSemaphore(0, everyone),
        code.WriteBarrier(),
    )
    trimming = code.Pad(Region(1, 1, (Edge(1, 0, X * 10 + 5),)), block, 0)
    rig.produce(block, code.When(equal(X, 0), sending), code.WaitSemaphore(0, 1), trimming)
    rig.consume(block, code.Write(rig.tensor(target, written=True), X, Region(1, 1), block))
    rig.run()
    np.testing.assert_array_equal(target, np.hstack([source * (np.arange(32)[:, None] < n) for n in (5, 15, 25)]))


def test_sends_gather_into_one_slot():
    rig, source, target = Rig(cores=(3, 1)), normal(32, 96), np.zeros((32, 64), np.float32)
    tensors = rig.tensor(source), rig.tensor(target, written=True)
    own, gathered = Tiles(rig.buffer(Format.FP32, 1), 1, 1), rig.block(tensors[1])
    rig.produce(own, code.Read(tensors[0], X, Region(1, 1), own), code.ReadBarrier())
    send = code.Send(own.buffer, gathered.buffer, 2 - X, Expr(), Expr())
    rig.consume(own, code.When(X, (send, code.WriteBarrier(), code.Signal(0, Expr(), Expr()))))
    rig.produce(gathered, code.When(equal(X, 0), (code.WaitSemaphore(0, 2),)))
    rig.consume(gathered, code.When(equal(X, 0), (code.Write(tensors[1], Expr(), Region(1, 2), gathered),)))
    rig.run()
    np.testing.assert_array_equal(target, np.hstack([source[:, 64:], source[:, 32:64]]))


def test_a_peeked_value_steers_a_transfer():
    rig, source, target = Rig(), normal(128, 32), np.zeros((32, 32), np.float32)
    index, tensor = rig.tensor(np.array([[2]], np.int32)), rig.tensor(source)
    peeked, block = rig.block(index), Tiles(rig.buffer(Format.FP32, 1), 1, 1)
    rig.produce(peeked, code.Read(index, Expr(), Region(1, 1), peeked), code.ReadBarrier())
    peek = code.Wait(peeked.buffer), code.Peek("page", peeked.buffer), code.Pop(peeked.buffer)
    rig.produce(block, *peek, code.Read(tensor, Expr.of("page"), Region(1, 1), block), code.ReadBarrier())
    rig.consume(block, code.Write(rig.tensor(target, written=True), Expr(), Region(1, 1), block))
    rig.run()
    np.testing.assert_array_equal(target, source[64:96])


def test_unpack_transposes_and_broadcasts():
    x = normal(64, 96)
    transposed = sweep([x], lambda a: [ops.Unpack(0, Tiles(a.buffer, 1, 3), transpose=True)], (96, 64))
    np.testing.assert_array_equal(transposed, x.T)
    repeated = sweep([x], lambda a: [ops.Unpack(1, Tiles(a.buffer, 0, 1, Expr(3))), ops.Move(0, 1, F32)])
    np.testing.assert_array_equal(repeated, np.tile(x[32:], (2, 1)))


def test_an_inexact_buffer_is_cut_to_tf32():
    result = sweep([np.full((32, 32), 2 - 2**-23, np.float32)], lambda a: [ops.Unpack(0, a)], exact=False)
    assert (result == 2 - 2**-10).all()


def test_narrow_registers_hold_bf16():
    adding = [ops.Vector(0, "add", (0,), F32, 0.75)] * 4
    result = sweep([np.full((32, 32), 256, BF16)], lambda a: [ops.Unpack(0, a), *adding], wide=False)
    assert (result == 256).all()


def test_fill_takes_run_time_bits():
    assert (sweep([], lambda: [ops.Fill(0, Expr.of("alpha"), F32)], (32, 64), alpha=-1.5) == -1.5).all()
    assert (sweep([], lambda: [ops.Fill(0, Expr(-7), I32)], (32, 64), np.int32) == -7).all()
    assert not sweep([], list, (32, 32)).any()


def test_spread():
    x = normal(64, 64)
    down = sweep([x], lambda a: [ops.Unpack(0, a), ops.Spread(0, Direction.DOWN)])
    across = sweep([x], lambda a: [ops.Unpack(0, a), ops.Spread(0, Direction.ACROSS)])
    np.testing.assert_array_equal(down, x[::32].repeat(32, axis=0))
    np.testing.assert_array_equal(across, x[:, ::32].repeat(32, axis=1))


def test_float_vector_operations():
    x, y = normal(32, 64), normal(32, 64, seed=1)
    below = (x < y).astype(np.float32)
    np.testing.assert_allclose(vector("erf", x), erf(x), rtol=1e-6)
    np.testing.assert_array_equal(vector("div", x, y), x / y)
    np.testing.assert_array_equal(vector("lt", x, y), below)
    np.testing.assert_array_equal(vector("select", below, x, y), np.minimum(x, y))
    np.testing.assert_array_equal(vector("max", x, y * np.nan), x)
    np.testing.assert_array_equal(vector("round_bf16", x), x.astype(BF16).astype(np.float32))
    np.testing.assert_array_equal(vector("round_fp16", x), x.astype(np.float16))
    np.testing.assert_array_equal(vector("cast", x * 9, dtype=np.int32), np.trunc(x * 9))


def test_integer_vector_operations():
    i, j = integers(32, 64), integers(32, 64, seed=1)
    np.testing.assert_array_equal(vector("mul", i, j, dtype=np.int32), i * j)
    np.testing.assert_array_equal(vector("lt", i, j), i < j)
    np.testing.assert_array_equal(vector("cast", i), i.astype(np.float32))
    np.testing.assert_array_equal(vector("select", (i < j).astype(np.float32), i, j, dtype=np.int32), np.minimum(i, j))


@pytest.mark.parametrize(("primitive", "function"), [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)])
def test_combine(primitive, function):
    x, y = small(64, 64), small(32, 64, seed=1)
    result = sweep([x, y], lambda a, b: [ops.Combine(0, primitive, a, replace(b, row_pitch=0))])
    np.testing.assert_array_equal(result, function(x, np.tile(y, (2, 1))))


@pytest.mark.parametrize("wide", [True, False])
def test_matmul_adds_to_its_register(wide):
    x, y, z = small(64, 96) // 2, small(96, 128, seed=1) // 2, small(64, 128, seed=2)
    plain = sweep([z, x, y], lambda c, a, b: [ops.Unpack(0, c), ops.Matmul(0, a, b, 3)], section=(2, 2), wide=wide)
    np.testing.assert_array_equal(plain, x @ y + z)
    turned = sweep([x, y.T.copy()], lambda a, b: [ops.Matmul(0, a, Tiles(b.buffer, 1, 3), 3, True)], z.shape, wide=wide)
    np.testing.assert_array_equal(turned, x @ y)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(("primitive", "function"), [("add", np.sum), ("min", np.min), ("max", np.max)])
def test_fold_and_collapse_reduce_a_block(primitive, function, dtype):
    x, held = (small(96, 128) * small(96, 128, seed=1) + np.arange(128)).astype(dtype), DType.of(np.dtype(dtype))

    def reduce(direction, count, pitch):
        collapse = ops.Collapse(0, primitive, direction, held)
        return lambda a: [ops.Unpack(0, a), ops.Fold(0, primitive, a, count, pitch, 1, held), collapse]

    across = sweep([x], reduce(Direction.ACROSS, 3, 1), (96, 32), dtype)
    down = sweep([x], reduce(Direction.DOWN, 2, 4), (32, 128), dtype)
    np.testing.assert_array_equal(across[:, 0], function(x, axis=1))
    np.testing.assert_array_equal(down[0], function(x, axis=0))
    assert not (abs(across[:, 1:]) < 2**30).any() and not (abs(down[1:]) < 2**30).any()


def test_a_maximum_does_not_hide_garbage():
    collapses = [ops.Collapse(0, "max", direction, F32) for direction in Direction]
    result = sweep([normal(32, 32)], lambda a: [ops.Unpack(0, a), *collapses, ops.Vector(0, "max", (0,), F32, 0.0)])
    assert result[0, 0] > 0 and np.isnan(result[1:, 0]).all()


def test_cumsum_runs_down_the_whole_sweep():
    x = normal(96, 64)
    np.testing.assert_array_equal(sweep([x], lambda a: [ops.Unpack(0, a), ops.Cumsum(0)]), np.cumsum(x, axis=0))


def through_scratch(x, build):
    """Put a block in a scratch buffer, run the sweeps that `build` gives for it, and return it."""
    rig, result = Rig(), np.zeros_like(x)
    source, target = rig.feed(x), rig.drain(result)
    scratch = replace(source, buffer=rig.buffer(Format.FP32, source.buffer.tiles, scratch=True, exact=True))
    size, fence = (x.shape[0] // 32, x.shape[1] // 32, 1, 1), code.Fence(rig.buffer(Format.BF16, 1))
    there, back = (
        code.Sweep(*size, (ops.Unpack(0, a), ops.Pack(0, b))) for a, b in ((source, scratch), (scratch, target))
    )
    rig.run(there, fence, *build(source, scratch), fence, back)
    return result


def test_a_sweep_swaps_scratch_tiles_in_place():
    def swap(_, top):
        bottom = replace(top, base=Expr(2))
        return [
            code.Sweep(1, 2, 1, 1, (ops.Unpack(0, top), ops.Unpack(1, bottom), ops.Pack(0, bottom), ops.Pack(1, top)))
        ]

    x = normal(64, 64)
    np.testing.assert_array_equal(through_scratch(x, swap), np.roll(x, 32, axis=0))


def test_a_section_sees_what_earlier_ones_packed():
    def shift(_, scratch):
        steps = ops.Unpack(0, scratch), ops.Cumsum(0), ops.Pack(0, replace(scratch, base=Expr(1)))
        return [code.Sweep(2, 2, 1, 1, steps)]

    x = small(64, 96)
    once = x[:, :32].cumsum(axis=0)
    np.testing.assert_array_equal(through_scratch(x, shift), np.hstack([x[:, :32], once, once.cumsum(axis=0)]))


@pytest.mark.parametrize("width", [1, 3])
def test_the_packer_adds_many_tiles_to_one(width):
    def add_up(source, scratch):
        total = ops.Pack(0, replace(scratch, column_pitch=0), accumulate=equal(X, 0))
        return [code.Sweep(2, 3, 1, width, (ops.Unpack(0, source), total))]

    x = small(64, 96)
    expected = tiles_of(x).copy()
    expected[:, 0] += expected.sum(axis=1)
    np.testing.assert_array_equal(through_scratch(x, add_up), untile(expected))


@pytest.mark.parametrize(
    ("format", "fidelity", "wide", "least", "most"),
    [
        (Format.BF16, Fidelity.HIFI3, True, 0.001, 0.003),
        (Format.BF16, Fidelity.HIFI2, False, 0.005, 0.015),
        (Format.BF16, Fidelity.LOFI, True, 0.015, 0.04),
        (Format.BFP8, Fidelity.HIFI2, True, 0.008, 0.02),
    ],
)
def test_a_multicast_matmul_is_as_precise_as_its_settings(format, fidelity, wide, least, most):
    program = multicast_matmul(128, 1024, 192, (3, 2), block=(1, 2), format=format, fidelity=fidelity, wide=wide)
    a, b, c = normal(128, 1024).astype(BF16), normal(1024, 192, seed=1).astype(BF16), np.zeros((128, 192), BF16)
    values = Values(program, MACHINE, {"a": a.ravel(), "b": b.ravel(), "c": c.ravel()}, {})
    execute(program, MACHINE, {}, values.observe, values.peek)
    assert not c.any()
    values.commit()
    exact = a.astype(np.float64) @ b.astype(np.float64)
    assert least < np.linalg.norm(c.astype(np.float64) - exact) / np.linalg.norm(exact) < most
