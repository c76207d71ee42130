"""Programs that move data: multicast matmuls, every format and layout, edges, and sends."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.metalium.rig import Rig, sweep
from tests.sim.values_harness import BF16, normal, whole
from tilewright.ir.index import Expr, call, equal, less
from tilewright.machine.formats import Format
from tilewright.mesh import program as code
from tilewright.mesh.program import CORE_X, CORE_Y, Cores, Edge, Region
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Matmul, Pack, Tiles

X, Y, K = map(Expr.of, (CORE_X, CORE_Y, "k"))


def _stream(read, line, place, sender, semaphores):
    """The core at `sender` along a line reads a block and multicasts it."""
    (ready, valid), buffer, count = semaphores, read.tiles.buffer, line.width * line.height
    send = (
        *(read, code.ReadBarrier(), code.WaitSemaphore(ready, count - 1), code.SetSemaphore(ready, 0)),
        *(code.Multicast(buffer, line), code.SetSemaphore(valid, 1), code.MulticastSemaphore(valid, line)),
    )
    x, y = (Expr(sender), Y) if place == X else (X, Expr(sender))
    receive = code.SetSemaphore(valid, 0), code.Signal(ready, x, y), code.WaitSemaphore(valid, 1)
    roles = code.When(equal(place, sender), send), code.When(1 - equal(place, sender), receive)
    return code.Reserve(buffer), *roles, code.WriteBarrier(), code.Push(buffer)


def multicast_matmul(cores=(3, 2), block=(1, 2), steps=2, wide=True):
    """The reader multicasts along rows from their second core, and the writer down columns from their first."""
    rig, (height, width) = Rig(cores, wide), block
    a = normal(32 * height * cores[1], 32 * steps).astype(BF16)
    b = normal(32 * steps, 32 * width * cores[0], seed=1).astype(BF16)
    expected = a.astype("f4") @ b.astype("f4")
    lhs, rhs, out = rig.tensor(a), rig.tensor(b), rig.tensor(np.zeros_like(expected), written=True)
    left = Tiles(rig.buffer(Format.BF16, height, slots=2), 1, 1)
    right = Tiles(rig.buffer(Format.BF16, width, slots=2), width, 1)
    total, pitch = Tiles(rig.buffer(Format.FP32, height * width), width, 1), out.page_grid[1]
    read_left = code.Read(lhs, Y * (height * steps) + K, Region(height, 1), left)
    read_right = code.Read(rhs, K * pitch + X * width, Region(1, width), right)
    rig.reader.append(code.Loop("k", Expr(steps), _stream(read_left, Cores(Expr(), Y, cores[0], 1), X, 1, (0, 1))))
    rig.writer.append(code.Loop("k", Expr(steps), _stream(read_right, Cores(X, Expr(), 1, cores[1]), Y, 0, (2, 3))))
    rig.consume(total, code.Write(out, Y * (height * pitch) + X * width, Region(*block), total))
    product = sweep(*block, Matmul(0, left, right, 1), Pack(0, total, less(0, K)), section=block)
    step = code.Wait(left.buffer), code.Wait(right.buffer), product, code.Pop(left.buffer), code.Pop(right.buffer)

    def check(outputs):
        assert_allclose(outputs[out.name], expected, atol=0.03 if wide else 0.5)

    case = rig.case(check, code.Reserve(total.buffer), code.Loop("k", Expr(steps), step), code.Push(total.buffer))
    return replace(case, program=replace(case.program, semaphores=4))


def _small_integers(shape, format, seed):
    """Values that every format holds exactly, whatever their neighbours."""
    values = np.random.default_rng(seed).integers(-7, 8, shape)
    return values.astype(np.int32 if format is Format.INT32 else np.float32)


def edges(format):
    """Copy a region, once padded and once into a tensor whose other elements must stay."""
    rig = Rig(limit=53)
    source, padded, merged = (_small_integers((70, 90), format, seed) for seed in range(3))
    tensors = [rig.tensor(array, array is not source, format) for array in (source, padded, merged)]
    slopes = Edge(1, 0, Expr(61)), Edge(0, 1, Expr.of("limit") + 30), Edge(1, -1, Expr(24)), Edge(-2, -3, Expr(-40))
    region, block = Region(3, 3, slopes), rig.block(tensors[0])
    rig.produce(block, code.Read(tensors[0], Expr(), region, block), code.ReadBarrier(), code.Pad(region, block, -3))
    writes = code.Write(tensors[2], Expr(), region, block), code.Write(tensors[1], Expr(), whole(tensors[1]), block)
    rig.consume(block, *writes)
    row, column = np.indices(source.shape)
    inside = (row < 61) & (column < 83) & (row - column < 24) & (2 * row + 3 * column > 40)

    def check(outputs):
        assert_array_equal(outputs[tensors[1].name], np.where(inside, source, -3))
        assert_array_equal(outputs[tensors[2].name], np.where(inside, source, merged))

    return rig.case(check)


def cleared_rows(format):
    """The network zeroes a block from a row on: none of it, all of it, and from within each half of a face."""
    rig, source, expected = Rig(limit=41), _small_integers((96, 64), format, 0), {}
    tensor = rig.tensor(source, format=format)
    for height in (96, -5, 1, 27, 48):
        target, block = rig.tensor(np.ones_like(source), True, format), rig.block(tensor)
        pad = code.Pad(Region(3, 2, (Edge(1, 0, Expr.of("limit") + height - 41), Edge(0, 0, Expr(1)))), block, 0)
        assert pad.clears_rows
        rig.produce(block, code.Read(tensor, Expr(), whole(tensor), block), code.ReadBarrier(), pad)
        rig.consume(block, code.Write(target, Expr(), whole(target), block))
        expected[target.name] = np.where(np.arange(96)[:, None] < height, source, 0)

    def check(outputs):
        for name, array in expected.items():
            assert_array_equal(outputs[name], array)

    return rig.case(check)


def storage():
    """The host rounds ordinary values into each format, and the chip moves them unchanged."""
    rig, array, errors = Rig(), normal(64, 64), {}
    array[0, :4] = 1 + np.array([1, 3, 5, 7]) / 256
    for format, error in (Format.BF16, 2**-8), (Format.BFP8, 2**-6), (Format.BFP4, 2**-2):
        source, target = rig.tensor(array, format=format), rig.tensor(np.zeros_like(array), True, format)
        block = rig.block(source)
        rig.produce(block, code.Read(source, Expr(), whole(source), block), code.ReadBarrier())
        rig.consume(block, code.Write(target, Expr(), whole(target), block))
        errors[target.name] = error

    def check(outputs):
        for name, error in errors.items():
            rows = (outputs[name] - array).reshape(-1, 16)
            assert (abs(rows) <= error * abs(array).reshape(-1, 16).max(axis=1, keepdims=True)).all()

    return rig.case(check)


def layouts():
    """Copy from each layout to the next."""
    rig, expected = Rig(), {}
    shards = {"height": (2, 3), "width": (10, 1), "block": (4, 2)}
    for seed, (first, second) in enumerate(pairwise([*Layout, Layout.DRAM])):
        array = normal(2, 150, 70, seed=seed)
        source, target = rig.tensor(array), rig.tensor(np.zeros_like(array), written=True)
        source = rig.place(source, first, shards.get(first.partition("-")[2]))
        target = rig.place(target, second, shards.get(second.partition("-")[2]))
        block = rig.block(source)
        rig.produce(block, code.Read(source, Expr(), whole(source), block), code.ReadBarrier())
        rig.consume(block, code.Write(target, Expr(), whole(target), block))
        expected[target.name] = array

    def check(outputs):
        for name, array in expected.items():
            assert_array_equal(outputs[name], array)

    return rig.case(check)


def ring_of_sends():
    """Each core sends a tile to the next, into the second slot of a buffer."""
    rig, array = Rig((3, 1)), normal(32, 96)
    source, target = rig.tensor(array), rig.tensor(np.zeros_like(array), written=True)
    mine, theirs = Tiles(rig.buffer(Format.FP32, 1), 1, 1), Tiles(rig.buffer(Format.FP32, 2, slots=2), 1, 1, Expr(1))
    following, before = call("rem", X + 1, 3), call("rem", X + 2, 3)
    rig.produce(mine, code.Read(source, X, Region(1, 1), mine), code.ReadBarrier())
    rig.produce(theirs)
    rig.produce(theirs, code.Signal(0, before, Y), code.WaitSemaphore(1, 1), code.WriteBarrier())
    send = code.Send(mine.buffer, theirs.buffer, Expr(3), following, Y)
    rig.consume(mine, code.WaitSemaphore(0, 1), send, code.WriteBarrier(), code.Signal(1, following, Y))
    rig.consume(theirs)
    rig.consume(theirs, code.Write(target, X, Region(1, 1), theirs))
    case = rig.case(lambda outputs: assert_array_equal(outputs[target.name], np.roll(array, 32, axis=1)))
    return replace(case, program=replace(case.program, semaphores=2))


def strided_view():
    """The tensor is a window of a larger memory, and its last row runs past that memory's end."""
    rig, array, before = Rig(), normal(40 * 50 - 9), normal(40 * 50 - 9, seed=1)
    view = {"start": 5, "shape": (40, 44), "strides": (50, 1)}
    source, target = rig.tensor(array, **view), rig.tensor(before, written=True, **view)
    block = rig.block(source)
    rig.produce(block, code.Read(source, Expr(), whole(source), block), code.ReadBarrier())
    rig.consume(block, code.Write(target, Expr(), whole(target), block))
    expected = np.where((np.arange(array.size) - 5) % 50 < 44, array, before)
    return rig.case(lambda outputs: assert_array_equal(outputs[target.name], expected))


CASES = {
    "matmul": multicast_matmul,
    "matmul-narrow": lambda: multicast_matmul((2, 3), (2, 4), 3, wide=False),
    "matmul-whole-width": lambda: multicast_matmul((8, 2), (2, 2), 5),
    **{f"edges-{format}": lambda format=format: edges(format) for format in Format},
    **{f"cleared-{format}": lambda format=format: cleared_rows(format) for format in Format if not format.is_block},
    "storage": storage,
    "layouts": layouts,
    "sends": ring_of_sends,
    "strided": strided_view,
}
