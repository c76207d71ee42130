"""Good programs, built by hand, and ways to spoil them. Each statement has a line of its own."""

import itertools
from dataclasses import replace

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, ceil_div, equal, less
from tilewright.ir.launch import Memory, View
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh import program as mp
from tilewright.mesh.footprint import Footprint
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer, Fill, Matmul, Pack, Setup, Tiles, Unpack

X, Y, ZERO = Expr.of(mp.CORE_X), Expr.of(mp.CORE_Y), Expr()
STORE = Location("kernel.py", 999)


def tensor(name, rows, columns, written=False):
    memory = Memory(name, DType.BF16, rows * columns, (View(name, 0, (rows, columns), (columns, 1)),), written)
    return DeviceTensor(memory, 0, (rows, columns), (columns, 1), Format.BF16)


def store(target, rows, columns):
    offset = Expr.of("i") * target.shape[1] + Expr.of("j")
    return Footprint(target.memory, {"i": rows, "j": columns}, offset, (), STORE)


def sweep(rows, columns, *ops, height=1, width=1):
    return mp.Sweep(rows, columns, height, width, tuple(step for op in ops for step in (Setup(op), op)))


def rewrite(program, change):
    """The program with each statement replaced by those that `change` gives for it."""

    def visit(body):
        changed = (new for statement in body for new in change(statement))
        return tuple(replace(s, body=visit(s.body)) if isinstance(s, mp.Loop | mp.When) else s for s in changed)

    return replace(program, code={role: visit(body) for role, body in program.code.items()})


def assemble(cores, tensors, buffers, semaphores, reader=(), compute=(), writer=()):
    code = dict(zip(mp.Role, (reader, compute, writer), strict=True))
    program = mp.MeshProgram("test", cores, tuple(tensors), {}, tuple(buffers), semaphores, code, Fidelity.HIFI2, True)
    lines = itertools.count(1)
    return rewrite(program, lambda statement: [replace(statement, location=Location("kernel.py", next(lines)))])


def find(program, kind, nth=0):
    return [statement for _, statement in program.statements if isinstance(statement, kind)][nth]


def without(program, victim):
    return rewrite(program, lambda statement: [] if statement is victim else [statement])


def altered(program, victim, **changes):
    return rewrite(program, lambda statement: [replace(statement, **changes) if statement is victim else statement])


def block(kind, source, buffer, row, column, rows, columns):
    """A transfer of the tiles from `(row, column)` on that stops at the tensor's ends."""
    edges = mp.Edge(1, 0, source.shape[0] - row * 32), mp.Edge(0, 1, source.shape[1] - column * 32)
    page = row * source.page_grid[1] + column
    return kind(source, page, mp.Region(rows, columns, edges), Tiles(buffer, columns, 1))


def shared(buffer, fill, is_sender, sender, cores, semaphores):
    """One core fills its slot and multicasts it, once the others are ready."""
    ready, valid = semaphores
    send = (
        *fill,
        mp.WaitSemaphore(ready, cores.width * cores.height - 1),
        mp.SetSemaphore(ready, 0),
        mp.Multicast(buffer, cores),
        mp.SetSemaphore(valid, 1),
        mp.MulticastSemaphore(valid, cores),
        mp.WriteBarrier(),
    )
    receive = mp.SetSemaphore(valid, 0), mp.Signal(ready, *sender), mp.WaitSemaphore(valid, 1)
    return mp.When(is_sender, send), mp.When(1 - is_sender, receive)


def matmul(m=150, n=100, k=150, cores=(3, 2), size=2, depth=1):
    """The senders of `a` rotate along each row, and the top row sends `b`. A scratch buffer holds the sums."""
    a, b, c = tensor("a", m, k), tensor("b", k, n), tensor("c", m, n, written=True)
    lhs, rhs = Buffer(0, "lhs", Format.BF16, size * depth, 2), Buffer(1, "rhs", Format.BF16, size * depth, 2)
    out, token = Buffer(2, "out", Format.BF16, size * size), Buffer(3, "token", Format.BF16, 1)
    sums = Buffer(4, "sums", Format.FP32, size * size, scratch=True)
    step, steps, (width, height) = Expr.of("k"), Expr(ceil_div(k, 32 * depth)), cores
    row, column = (Expr.of("down") * height + Y) * size, (Expr.of("across") * width + X) * size

    def waves(*body):
        across = mp.Loop("across", Expr(ceil_div(n, 32 * size * width)), body)
        return (mp.Loop("down", Expr(ceil_div(m, 32 * size * height)), (across,)),)

    def stream(read, *group):
        buffer, fill = read.tiles.buffer, (read, mp.ReadBarrier(), mp.Pad(read.region, read.tiles, 0.0))
        return mp.Loop("k", steps, (mp.Reserve(buffer), *shared(buffer, fill, *group), mp.Push(buffer)))

    turn = call("rem", step, width)
    read_a = block(mp.Read, a, lhs, row, step * depth, size, depth)
    read_b = block(mp.Read, b, rhs, step * depth, column, depth, size)
    total = Tiles(sums, size, 1)
    product = Matmul(0, Tiles(lhs, depth, 1), Tiles(rhs, size, 1), depth), Pack(0, total, less(0, step))
    accumulate = mp.Wait(lhs), mp.Wait(rhs), sweep(size, size, *product, height=2, width=2), mp.Pop(lhs), mp.Pop(rhs)
    copy = sweep(size, size, Unpack(0, total), Pack(0, Tiles(out, size, 1)))
    drain = mp.Wait(out), block(mp.Write, c, out, row, column, size, size), mp.WriteBarrier(), mp.Pop(out)
    reader = stream(read_a, equal(X, turn), (turn, Y), mp.Cores(ZERO, Y, width, 1), (0, 1))
    writer = stream(read_b, equal(Y, 0), (X, ZERO), mp.Cores(X, ZERO, 1, height), (2, 3))
    return assemble(
        cores,
        (a, b, c),
        (lhs, rhs, out, token, sums),
        4,
        reader=(*waves(reader), mp.WriteBarrier()),
        compute=waves(mp.Loop("k", steps, accumulate), mp.Fence(token), mp.Reserve(out), copy, mp.Push(out)),
        writer=waves(writer, *drain),
    ), [store(c, m, n)]


def copy(source, target, cores=(2, 1), read_at=X, written_at=X):
    """Each core copies a column of tiles, one at a time."""
    before, after, row = Buffer(0, "before", Format.BF16, 1, 2), Buffer(1, "after", Format.BF16, 1, 2), Expr.of("down")
    read, write = (
        block(mp.Read, source, before, row, read_at, 1, 1),
        block(mp.Write, target, after, row, written_at, 1, 1),
    )
    move = sweep(1, 1, Unpack(0, read.tiles), Pack(0, write.tiles))
    bodies = (
        (mp.Reserve(before), read, mp.ReadBarrier(), mp.Push(before)),
        (mp.Wait(before), mp.Reserve(after), move, mp.Push(after), mp.Pop(before)),
        (mp.Wait(after), write, mp.WriteBarrier(), mp.Pop(after)),
    )
    loops = ((mp.Loop("down", Expr(target.page_grid[0]), body),) for body in bodies)
    return assemble(cores, dict.fromkeys((source, target)), (before, after), 0, *loops), [store(target, *target.shape)]


def in_place():
    data = tensor("data", 100, 50, written=True)
    return copy(data, data)


def gather():
    """Cores 1 and 2 each send a tile to core 0, which writes both. They do so three times."""
    out, lap = tensor("out", 96, 64, written=True), Expr.of("lap")
    part, parts = Buffer(0, "part", Format.BF16, 1), Buffer(1, "parts", Format.BF16, 2, 2)
    make = mp.Reserve(part), sweep(1, 1, Fill(0, ZERO, DType.F32), Pack(0, Tiles(part, 1, 1))), mp.Push(part)
    invite = mp.Reserve(parts), mp.Signal(0, Expr(1), ZERO), mp.Signal(0, Expr(2), ZERO)
    collect = *invite, mp.WaitSemaphore(1, 2), mp.SetSemaphore(1, 0), mp.Push(parts)
    write = mp.Wait(parts), block(mp.Write, out, parts, lap, ZERO, 1, 2), mp.WriteBarrier(), mp.Pop(parts)
    send = mp.Send(part, parts, call("rem", lap, 2) * 2 + X - 1, ZERO, ZERO), mp.WriteBarrier()
    give = mp.Wait(part), mp.WaitSemaphore(0, 1), mp.SetSemaphore(0, 0), *send, mp.Signal(1, ZERO, ZERO), mp.Pop(part)

    def laps(condition, body):
        return mp.When(condition, (mp.Loop("lap", Expr(3), body),))

    reader = laps(equal(X, 0), collect), mp.WriteBarrier()
    writer = laps(equal(X, 0), write), laps(X, give), mp.WriteBarrier()
    return assemble((3, 1), (out,), (part, parts), 2, reader, (laps(X, make),), writer), [store(out, 96, 64)]


def two_stage():
    """Core (0, 0) multicasts along the top row, whose cores each multicast down their column."""
    source, out = tensor("source", 96, 32), tensor("out", 96, 192, written=True)
    tile, lap = Buffer(0, "tile", Format.BF16, 1, 2), Expr.of("lap")
    fill = block(mp.Read, source, tile, lap, ZERO, 1, 1), mp.ReadBarrier()
    along = shared(tile, fill, equal(X, 0), (ZERO, ZERO), mp.Cores(ZERO, ZERO, 3, 1), (0, 1))
    down = shared(tile, along, equal(Y, 0), (X, ZERO), mp.Cores(X, ZERO, 1, 2), (2, 3))
    reader = mp.Loop("lap", Expr(3), (mp.Reserve(tile), *down, mp.Push(tile))), mp.WriteBarrier()
    write = mp.Wait(tile), block(mp.Write, out, tile, lap, Y * 3 + X, 1, 1), mp.WriteBarrier(), mp.Pop(tile)
    return assemble((3, 2), (source, out), (tile,), 4, reader, (), (mp.Loop("lap", Expr(3), write),)), [
        store(out, 96, 192)
    ]


GOOD = [matmul, in_place, gather, two_stage]
