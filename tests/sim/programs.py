"""Hand-built programs."""

import math

from benchmarks.silicon.programs import X, Y, assemble, matrix
from tilewright.ir.index import Expr, call, equal, less
from tilewright.machine.formats import TILE, Fidelity, Format
from tilewright.mesh import program as ir
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Buffer, Matmul, Pack, Setup, Tiles, Unpack

SUB_BLOCKS = [(4, 2), (2, 4), (8, 1), (1, 8), (3, 2), (2, 3), (6, 1), (1, 6), (2, 2), (4, 1), (1, 4), (3, 1), (1, 3)]
SUB_BLOCKS += [(2, 1), (1, 2), (1, 1)]


def multicast_matmul(
    m,
    k,
    n,
    cores,
    *,
    block=None,
    depth=None,
    sub_block=None,
    format=Format.BF16,
    fidelity=Fidelity.HIFI2,
    wide=False,
    multicast=True,
    resident=False,
):
    """`c = a @ b` as the vendor's 2D program does it. Sizes are in elements, and the blocks, in tiles, divide them.

    The left column reads `a` and sends it along the rows, and the top row reads `b` and sends it down the columns.
    `b` goes by the reader and `a` by the writer: the other way round, all of a line's reads would share one link.
    Without `multicast`, each core reads its own operands. With `resident`, `a` and `c` are sharded over the cores.
    """
    width, height = cores
    rows, inner, columns = m // TILE, k // TILE, n // TILE
    block_m, block_n = block or (math.gcd(rows // height, 8), math.gcd(columns // width, 8))
    depth = depth or math.gcd(inner, 8)
    assert m % (TILE * height * block_m) == n % (TILE * width * block_n) == k % (TILE * depth) == 0
    fitting = ((h, w) for h, w in SUB_BLOCKS if block_m % h == block_n % w == 0 and h * w <= (4 if wide else 8))
    sub_block = sub_block or next(fitting)

    def sharded(name, across, **options):
        place = (Layout.L1_BLOCK, (rows // height, across // width)) if resident else ()
        return matrix(name, m, across * TILE, format, *place, **options)

    a, b, c = sharded("a", inner), matrix("b", k, n, format), sharded("c", columns, written=True)
    a_tiles = Tiles(Buffer(0, "a", format, block_m * depth, 2), depth, 1)
    b_tiles = Tiles(Buffer(1, "b", format, depth * block_n, 2), block_n, 1)
    c_tiles = Tiles(Buffer(2, "c", format, block_m * block_n), block_n, 1)
    step = Expr.of("k")
    row = Y * (rows // height) + Expr.of("i") * block_m
    column = X * (columns // width) + Expr.of("j") * block_n

    def each_block(*body):
        return [ir.Loop("i", Expr(rows // height // block_m), (ir.Loop("j", Expr(columns // width // block_n), body),))]

    def each_step(*body):
        return ir.Loop("k", Expr(inner // depth), body)

    read_a = ir.Read(a, row * inner + step * depth, ir.Region(block_m, depth), a_tiles)
    read_b = ir.Read(b, step * depth * columns + column, ir.Region(depth, block_n), b_tiles)
    owner = call("div", step * depth, inner // width) if resident else Expr()
    stream_a = _stream(read_a, 0, ir.Cores(Expr(), Y, width if multicast else 1, 1), (owner, Y))
    stream_b = _stream(read_b, 2, ir.Cores(X, Expr(), 1, height if multicast else 1), (X, Expr()))
    write = ir.Write(c, row * columns + column, ir.Region(block_m, block_n), c_tiles)
    output = ir.Wait(c_tiles.buffer), write, ir.WriteBarrier(), ir.Pop(c_tiles.buffer)
    product = _product(a_tiles, b_tiles, c_tiles, (block_m, block_n, *sub_block), inner // depth, wide)
    return assemble(
        cores,
        reader=each_block(each_step(*stream_b)),
        compute=each_block(*product),
        writer=each_block(each_step(*stream_a), *output),
        fidelity=fidelity,
        wide=wide,
    )


def _stream(read, ready, group, sender):
    """Fill a slot on each core of a group, with the handshake of the vendor's matmul."""
    buffer, valid, others = read.tiles.buffer, ready + 1, group.width * group.height - 1
    if not others:
        return ir.Reserve(buffer), read, ir.ReadBarrier(), ir.Push(buffer)
    send = (
        *(read, ir.ReadBarrier(), ir.WaitSemaphore(ready, others), ir.SetSemaphore(ready, 0)),
        *(ir.Multicast(buffer, group), ir.SetSemaphore(valid, 1), ir.MulticastSemaphore(valid, group)),
        ir.WriteBarrier(),
    )
    receive = ir.SetSemaphore(valid, 0), ir.Signal(ready, *sender), ir.WaitSemaphore(valid, 1), ir.WriteBarrier()
    sends = equal(X + Y, sender[0] + sender[1])
    return ir.Reserve(buffer), ir.When(sends, send), ir.When(1 - sends, receive), ir.Push(buffer)


def _product(a, b, c, shape, steps, wide):
    """One block of the result. The packer adds each step to a scratch block, which is then copied out."""
    sums = Tiles(Buffer(3, "sums", Format.FP32 if wide else Format.BF16, c.buffer.tiles, scratch=True), c.row_pitch, 1)

    def sweep(*ops):
        return ir.Sweep(*shape, ops, tuple(map(Setup, ops)))

    multiply = sweep(Matmul(0, a, b, a.row_pitch), Pack(0, sums, less(0, Expr.of("k"))))
    step = ir.Wait(a.buffer), ir.Wait(b.buffer), multiply, ir.Pop(a.buffer), ir.Pop(b.buffer)
    fence = ir.Fence(Buffer(4, "fence", Format.BF16, 1))
    copy = ir.Reserve(c.buffer), sweep(Unpack(0, sums), Pack(0, c)), ir.Push(c.buffer)
    return ir.Loop("k", Expr(steps), step), fence, *copy
