"""What the engine executes: expressions, control, queues, semaphores and events."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.silicon.programs import X, Y, assemble, matrix
from tests.sim.programs import multicast_matmul
from tilewright.diagnostics import CheckError, KernelError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Call, Expr, call, equal
from tilewright.machine.files import load_mesh
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh import program as ir
from tilewright.mesh.sim import engine
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.values import Values
from tilewright.mesh.tile_ops import Buffer, Tiles

MACHINE = load_mesh("wormhole")
QUEUE = Buffer(0, "queue", Format.BF16, 1, 2)
I, N = Expr.of("i"), Expr.of("n")  # noqa: E741


def trace(program, peek=None, **scalars):
    """Each event as its statement, core, start, end and variables."""
    seen = []

    def observe(events):
        for place, core, start, end, first in zip(
            events.statement, events.core, events.start, events.end, events.first, strict=True
        ):
            statement = program.statements[place][1]
            values = dict(zip(statement.variables, events.values[first:].tolist(), strict=False))
            seen.append((statement, core, start, end, values))

    timing = execute(program, MACHINE, scalars, observe, peek and (lambda place, core: peek(seen, core)))
    return seen, timing


def show(name):
    """A statement that does nothing, but has a variable."""
    return ir.ScalarCode(Expr(), Expr.of(name), (), None)


def shown(seen):
    return [
        value for statement, *_, values in seen if isinstance(statement, ir.ScalarCode) for value in values.values()
    ]


def grow(values):
    def calls(functions, arity):
        return st.builds(lambda f, *a: Expr.of(Call(f, a)), st.sampled_from(functions), *[values] * arity)

    binary = calls(["mul", "div", "rem", "min", "max", "and", "or", "xor"], 2)
    sums = st.builds(lambda a, b, factor: a + b * factor, values, values, st.integers(-3, 3))
    return binary | calls(["negative", "zero"], 1) | calls(["select"], 3) | sums


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from([I, N]) | st.integers(-9, 9).map(Expr), grow, max_leaves=8), st.integers(-20, 20))
def test_expressions_have_their_values(value, n):
    loop = ir.Loop("i", Expr(4), (ir.Let("v", value), show("v")))
    seen, _ = trace(assemble((1, 1), [loop], scalars={"n": ("N", DType.I32)}), N=n)
    assert shown(seen) == [value.evaluate({"i": i, "n": n}) for i in range(4)]


def test_a_variable_lasts_to_the_end_of_its_body():
    half = call("div", N, 2)
    inner = ir.When(N, (ir.Let("v", half), ir.Let("n", N + 10), ir.Let("v", half), show("v")))
    never = ir.Loop("i", -N, (ir.Let("v", call("rem", N, 4)), show("v")))
    code = [inner, never, ir.Let("v", half + call("rem", N, 4)), show("v"), show("f")]
    seen, _ = trace(assemble((1, 1), code, scalars={"n": ("N", DType.I32), "f": ("F", DType.F32)}), N=6, F=1.0)
    assert shown(seen) == [8, 5, 0x3F800000]


def test_a_queue_holds_no_more_than_its_slots():
    slow = ir.ScalarCode(Expr(100), Expr(10), (), None)
    produce = ir.Loop("i", Expr(6), (ir.Reserve(QUEUE), ir.Push(QUEUE)))
    consume = ir.Loop("i", Expr(6), (ir.Wait(QUEUE), slow, ir.Pop(QUEUE)))
    seen, timing = trace(assemble((1, 1), [produce], writer=[consume]))
    places = {kind: [i for i, event in enumerate(seen) if isinstance(event[0], kind)] for kind in (ir.Reserve, ir.Pop)}
    assert not timing.blocked
    for pop, reserve in zip(places[ir.Pop], places[ir.Reserve][2:], strict=False):
        assert pop < reserve
        assert seen[reserve][2] < seen[pop][3] <= seen[reserve][3]


def test_a_deadlock_names_who_waits():
    program = assemble((2, 1), [ir.When(X, (ir.WaitSemaphore(0, 1),))], [ir.When(1 - X, (ir.Wait(QUEUE),))])
    blocked = execute(program, MACHINE, {}).blocked
    assert {(type(program.statements[place][1]), core) for place, core in blocked} == {
        (ir.WaitSemaphore, 1),
        (ir.Wait, 0),
    }


def test_semaphores_reach_the_cores_of_a_smaller_grid():
    group, origin = ir.Cores(Expr(), Expr(), 3, 2), equal(X + Y, 0)
    lead = ir.WaitSemaphore(0, 5), ir.SetSemaphore(1, 7), ir.MulticastSemaphore(1, group), ir.SetSemaphore(1, 0)
    follow = ir.Signal(0, Expr(), Expr()), ir.WaitSemaphore(1, 7)
    seen, timing = trace(assemble((3, 2), [ir.When(origin, lead), ir.When(1 - origin, follow)]))
    (sent,) = (end for statement, _, _, end, _ in seen if isinstance(statement, ir.MulticastSemaphore))
    woken = {core: end for statement, core, _, end, _ in seen if statement == follow[1]}
    assert not timing.blocked
    assert sent < woken[1] < woken[2] < woken[5]


def test_a_peek_sees_the_earlier_events_and_steers_control():
    def peek(seen, core):
        assert [type(event[0]) for event in seen if event[1] == core] == [ir.Reserve, ir.Push, ir.Wait]
        return 2 + core

    code = [ir.Wait(QUEUE), ir.Peek("n", QUEUE), ir.Loop("i", N, (show("i"),))]
    seen, _ = trace(assemble((2, 1), [ir.Reserve(QUEUE), ir.Push(QUEUE)], writer=code), peek)
    assert Counter(shown(seen)) == {0: 2, 1: 2, 2: 1}


def test_neither_observers_nor_chunks_change_a_run(monkeypatch):
    program = multicast_matmul(256, 256, 256, (2, 4), depth=2)
    whole = trace(program)
    monkeypatch.setattr(engine, "CHUNK_EVENTS", 3)
    assert trace(program) == whole
    assert execute(program, MACHINE, {}) == whole[1]


def test_an_endless_run_is_refused(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_PATIENCE", "0.05")
    with pytest.raises(KernelError, match="hours or more"):
        execute(assemble((1, 1), [ir.Loop("i", Expr(2**60), ())]), MACHINE, {})


@pytest.mark.parametrize("x", [X - 1, X + 1, Expr(2**40)])
def test_a_core_outside_the_program_is_refused(x):
    with pytest.raises(CheckError, match="2x2"):
        execute(assemble((2, 2), [ir.Signal(0, x, Y)]), MACHINE, {})


edges = st.builds(ir.Edge, st.integers(-2, 2), st.integers(-2, 2), st.integers(-100, 150).map(Expr))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(edges, max_size=3))
def test_regions_move_and_pad_what_they_cover(edges):
    rows, columns = np.indices((64, 96))
    masks = np.array([edge.row_step * rows + edge.column_step * columns < edge.bound.constant for edge in edges], bool)
    masks = masks.reshape(-1, 2, 32, 3, 32)
    touched, inside = masks.any(axis=(2, 4)).all(axis=0).sum(), masks.all(axis=0).sum()
    region, tiles = ir.Region(2, 3, tuple(edges)), Tiles(Buffer(0, "block", Format.BF16, 6), 3, 1)

    def run(statement):
        return execute(assemble((1, 1), [statement]), MACHINE, {})

    assert run(ir.Read(matrix("a", 64, 96), Expr(), region, tiles)).dram_bytes == 2048 * touched
    assert run(ir.Write(matrix("a", 64, 96), Expr(), region, tiles)).dram_bytes == 2 * inside
    padding = run(ir.Pad(region, tiles, 1)).busy_cycles["scalar"] - MACHINE.scalar.sync_cycles
    assert padding * MACHINE.scalar.fill_bytes_per_cycle == pytest.approx(2 * (64 * 96 - inside))


@pytest.mark.parametrize(("height", "packets"), [(64, 0), (63, 6), (47, 12), (0, 24)])
def test_the_network_clears_rows_a_face_at_a_time(height, packets):
    tiles = Tiles(Buffer(0, "block", Format.BF16, 6), 3, 1)
    pad = ir.Pad(ir.Region(2, 3, (ir.Edge(1, 0, Expr(height)),)), tiles, 0)
    cycles = execute(assemble((1, 1), [pad]), MACHINE, {}).busy_cycles["scalar"] - MACHINE.scalar.sync_cycles
    issuing = packets * (MACHINE.noc.issue_cycles + MACHINE.scalar.page_cycles)
    assert cycles == pytest.approx(packets and MACHINE.noc.read_cycles + issuing)


@pytest.mark.parametrize("options", [{}, {"multicast": False}, {"resident": True}, {"block": (1, 2)}])
def test_the_hand_built_matmul_is_right(options):
    program = multicast_matmul(128, 192, 384, (3, 2), depth=2, fidelity=Fidelity.HIFI3, wide=True, **options)
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal(shape).astype(DType.BF16.numpy) for shape in [(128, 192), (192, 384), (128, 384)])
    values = Values(program, MACHINE, {"a": a.ravel(), "b": b.ravel(), "c": c.ravel()}, {})
    assert not execute(program, MACHINE, {}, values.observe).blocked
    values.commit()
    np.testing.assert_allclose(c.astype(float), a.astype(float) @ b.astype(float), rtol=0.01, atol=0.05)
