"""Faults planted in good programs. Each must be found however the processors are timed."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.check import programs
from tests.check.programs import GOOD, STORE, ZERO, X, Y, altered, assemble, find, rewrite, sweep, without
from tests.check.runner import check
from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, equal
from tilewright.ir.launch import Memory, View
from tilewright.machine.formats import Format
from tilewright.mesh import program as mp
from tilewright.mesh.check import state
from tilewright.mesh.footprint import Footprint
from tilewright.mesh.scalar_ops import COLUMN, ROW, Get, Literal, Put
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer, Fill, Fold, Pack, Tiles, Unpack

SEEDS = (None, 0, 1, 2)
I, J = Expr.of("i"), Expr.of("j")  # noqa: E741
BLANK = Fill(0, ZERO, DType.F32)


def refusal(program, stores=(), seed=0):
    with pytest.raises(CheckError) as caught:
        check(program, stores, seed)
    return caught.value


def assert_refused(program, stores, wording, blamed):
    for seed in SEEDS:
        error = refusal(program, stores, seed)
        assert wording in str(error)
        assert error.location == blamed.location


@pytest.mark.parametrize("build", GOOD)
def test_good_programs_pass_until_any_synchronisation_is_dropped(build):
    program, stores = build()
    for seed in SEEDS:
        check(program, stores, seed)
    spared = (mp.Loop, mp.When, mp.Pad)
    # A core that multicasts along the row goes on to multicast down its column, and one barrier serves both.
    redundant = find(program, mp.WriteBarrier) if build is programs.two_stage else None
    for _, victim in program.statements:
        if not isinstance(victim, spared) and victim is not redundant:
            assert all(refusal(without(program, victim), stores, seed).location for seed in SEEDS[:2])


@pytest.mark.parametrize(
    ("build", "dropped", "blamed", "wording"),
    [
        (programs.matmul, (mp.Reserve, 0), (mp.Read, 0), "uses `lhs` without a reserved slot"),
        (programs.in_place, (mp.Wait, 1), (mp.Write, 0), "uses `after` without waiting for a full slot"),
        (programs.matmul, (mp.Push, 0), (mp.Reserve, 0), "takes a slot of `lhs` that is never pushed"),
        (programs.matmul, (mp.Pop, 2), (mp.Wait, 2), "takes a slot of `out` that is never popped"),
        (programs.in_place, (mp.ReadBarrier, 0), (mp.Push, 0), "uses tile 0 of `before` before its read barrier"),
        (programs.two_stage, (mp.ReadBarrier, 0), (mp.Multicast, 0), "of `tile` before its read barrier"),
        (programs.matmul, (mp.WriteBarrier, 3), (mp.Pop, 2), "before the write barrier of the Write that reads it"),
        (programs.gather, (mp.WriteBarrier, 3), (mp.Signal, 2), "no write barrier before its processor finishes"),
        (programs.matmul, (mp.Fence, 0), (mp.Sweep, 1), "uses tile 0 of `sums` before a fence has followed its pack"),
        (programs.matmul, (mp.Sweep, 0), (mp.Sweep, 1), "uses tile 0 of `sums`, which was never produced"),
        (programs.matmul, (mp.SetSemaphore, 1), (mp.MulticastSemaphore, 0), "no wait can tell that it has arrived"),
        (programs.matmul, (mp.Signal, 0), (mp.WaitSemaphore, 0), "waits for semaphore 0 to be 2 (it is 0), at kernel"),
        (programs.matmul, (mp.Push, 1), (mp.Reserve, 0), "a full slot of `out` (one is reserved, and not pushed)"),
        (programs.gather, (mp.Reserve, 0), (mp.Send, 0), "core (0, 0), which is not known to have reserved a slot"),
    ],
)
def test_a_dropped_statement(build, dropped, blamed, wording):
    program, stores = build()
    assert_refused(without(program, find(program, *dropped)), stores, wording, find(program, *blamed))


def test_a_diagnostic_names_both_statements_and_their_processors():
    program, stores = programs.copy(programs.tensor("x", 32, 32), programs.tensor("y", 32, 32, True), (1, 1))
    assert str(refusal(without(program, find(program, mp.ReadBarrier)), stores)).splitlines() == [
        "kernel.py:5: error: this Push, on the reader of core (0, 0), uses tile 0 of `before` before its read barrier",
        "note: the Read is on the reader of core (0, 0), at kernel.py:3",
    ]


def swapped(program, first, second):
    return rewrite(program, lambda old: [second if old is first else first if old is second else old])


def test_a_flag_sent_before_its_data_vouches_for_nothing():
    program, stores = programs.two_stage()
    flag, data = find(program, mp.MulticastSemaphore, 1), find(program, mp.Multicast, 1)
    program = rewrite(program, lambda old: [] if old is data else [old, data] if old is flag else [old])
    messages = {refusal(program, stores, seed).message for seed in range(8)}
    assert any("before the Multicast into it is known to have landed" in message for message in messages)


def test_a_signal_does_not_vouch_for_a_send_without_a_barrier():
    program, stores = programs.gather()
    program = swapped(program, find(program, mp.WriteBarrier, 2), find(program, mp.Signal, 2))
    assert_refused(program, stores, "before the Send into it is known to have landed", find(program, mp.Push))


def test_a_reset_after_the_signal_races_with_the_flag():
    program, stores = programs.matmul(32, 32, 32, (2, 2))
    program = swapped(program, find(program, mp.SetSemaphore, 2), find(program, mp.Signal))
    for seed in SEEDS:
        assert "on semaphore 1 of core (1, " in refusal(program, stores, seed).message


def test_a_wait_that_two_signals_can_overshoot():
    signal = mp.When(X, (mp.Signal(0, ZERO, ZERO), mp.WriteBarrier()))
    program = assemble((3, 1), (), (), 1, (signal, mp.When(equal(X, 0), (mp.WaitSemaphore(0, 1),))))
    messages = [str(refusal(program, (), seed)) for seed in range(8)]
    assert all("pass the value that it is awaited at" in text or "to be 1 (it is 2)" in text for text in messages)
    assert any("pass the value" in text for text in messages)


@pytest.mark.parametrize(
    ("build", "kind", "changes", "wording"),
    [
        (programs.matmul, mp.Read, lambda old: {"page": old.page + 1}, "page 25 of `a`, which has 25 pages"),
        (programs.in_place, mp.Write, lambda old: {"page": old.page - 8}, "of `data`, which has 8 pages"),
        (programs.matmul, mp.Write, lambda old: {"tiles": replace(old.tiles, base=Expr(1))}, "tile 4 of `out`, whose"),
        (programs.matmul, mp.Signal, lambda old: {"y": Y + 2}, "the program's 3x2"),
        (programs.two_stage, mp.Multicast, lambda old: {"cores": mp.Cores(X + 1, Y, 2, 1)}, "not include the sender"),
        (programs.gather, mp.Send, lambda old: {"tile": X - 1}, "outside the slot that it has reserved"),
        (programs.gather, mp.Send, lambda old: {"tile": old.tile - X + 1}, "where it races with a Send"),
    ],
)
def test_an_access_in_the_wrong_place(build, kind, changes, wording):
    program, stores = build()
    victim = find(program, kind)
    assert_refused(altered(program, victim, **changes(victim)), stores, wording, victim)


def test_slots_left_over():
    queue = Buffer(0, "queue", Format.BF16, 1, 2)
    program = assemble((1, 1), (), (queue,), 0, (mp.Reserve(queue), mp.Push(queue)))
    assert_refused(program, (), "leaves 1 of the slots of `queue` full at the end", find(program, mp.Push))


def test_only_a_retained_slot_may_be_pushed_again_as_it_stands():
    def build(retained):
        source, kept = programs.tensor("source", 32, 32), Buffer(0, "kept", Format.BF16, 1, retained=retained)
        read = programs.block(mp.Read, source, kept, ZERO, ZERO, 1, 1)
        fill = mp.Reserve(kept), mp.When(equal(I, 0), (read, mp.ReadBarrier())), mp.Push(kept)
        use = mp.Wait(kept), sweep(1, 1, Unpack(0, read.tiles)), mp.Pop(kept)
        return assemble((1, 1), (source,), (kept,), 0, (mp.Loop("i", Expr(2), fill),), (mp.Loop("i", Expr(2), use),))

    check(build(True), ())
    assert "tile 0 of `kept`, which was never produced" in refusal(build(False)).message


ARENA, TOKEN = Buffer(0, "arena", Format.FP32, 8, scratch=True), Buffer(1, "token", Format.BF16, 1)


def at(base):
    return Tiles(ARENA, 1, 1, Expr(base))


@pytest.mark.parametrize(
    ("statement", "wording"),
    [
        (sweep(4, 1, Unpack(0, at(0)), Pack(0, at(0))), None),
        (sweep(3, 1, Unpack(0, at(1)), Pack(0, at(0))), None),
        (sweep(4, 1, Unpack(0, at(0)), Pack(0, at(1))), "tile 1 of `arena` before a fence"),
        (sweep(1, 1, Fold(0, "add", at(0), 3, 1, 1, DType.F32)), None),
        (sweep(1, 1, Fold(0, "add", at(0), 4, 1, 1, DType.F32)), "tile 4 of `arena`, which was never produced"),
        (sweep(2, 1, BLANK, Pack(0, at(3), Expr(1))), "tile 4 of `arena`, which was never produced"),
        (sweep(2, 1, BLANK, Pack(0, at(7))), "tile 8 of `arena`, whose slots have 8 tiles"),
    ],
)
def test_scratch_tiles(statement, wording):
    code = sweep(4, 1, BLANK, Pack(0, at(0))), mp.Fence(TOKEN), statement
    program = assemble((1, 1), (), (ARENA, TOKEN), 0, compute=code)
    if wording:
        assert_refused(program, (), wording, find(program, mp.Sweep, 1))
    else:
        check(program, ())


def test_scalar_code_stays_within_its_slots():
    queue, row, column = Buffer(0, "queue", Format.FP32, 2), Expr.of(ROW), Expr.of(COLUMN)

    def build(columns):
        put = Literal("one", DType.F32, 1.0), Put("one", Tiles(queue, 2, 1), row, column)
        get = (Get("one", DType.F32, Tiles(queue, 2, 1), row, column),)
        reader = mp.Reserve(queue), mp.ScalarCode(Expr(32), Expr(64), put, None), mp.Push(queue)
        writer = mp.Wait(queue), mp.ScalarCode(Expr(32), Expr(columns), get, None), mp.Pop(queue)
        return assemble((1, 1), (), (queue,), 0, reader, (), writer)

    check(build(64), ())
    assert "this ScalarCode, on the writer of core (0, 0), reaches tile 2 of `queue`" in refusal(build(65)).message


def test_a_core_that_reads_what_another_writes_races_with_it():
    data = programs.tensor("data", 64, 64, written=True)
    for seed in SEEDS:
        assert "on the same elements of page" in refusal(*programs.copy(data, data, read_at=1 - X), seed).message


@pytest.mark.parametrize("overlap", [0, 1])
def test_cores_may_share_a_page_but_not_its_elements(overlap):
    data = programs.tensor("data", 32, 32, written=True)
    program, stores = programs.copy(data, data, read_at=ZERO, written_at=ZERO)
    for kind, more in ((mp.Read, overlap), (mp.Write, 0)):
        half = mp.Edge(1, 0, X * 16 + 16 + more), mp.Edge(-1, 0, 1 - X * 16)
        program = altered(program, find(program, kind), region=mp.Region(1, 1, half))
    if overlap:
        assert "on the same elements of page 0 of `data`" in refusal(program, stores).message
    else:
        check(program, stores)


def test_an_element_too_many_or_too_few():
    program, (store,) = programs.matmul()
    last = replace(store, guards=(I * 100 + J - 14_999,))
    wording = "on the writer of core (1, 0), writes offset 14,999 of `c`, which the kernel does not write"
    assert_refused(program, [last], wording, find(program, mp.Write))
    write = find(program, mp.Write)
    rows, columns = write.region.edges
    short = replace(write.region, edges=(rows, replace(columns, bound=columns.bound - 1)))
    wording = "the program leaves out offset 99 of `c`, which this store writes"
    assert_refused(altered(program, write, region=short), [store], wording, store)


def test_cores_write_one_element_twice_only_if_the_kernel_does():
    source, target = programs.tensor("x", 64, 64), programs.tensor("y", 64, 32, written=True)
    program, (store,) = programs.copy(source, target, written_at=ZERO)
    assert_refused(program, [store], "which another core writes too", find(program, mp.Write))
    check(program, [store, store])
    check(program, [replace(store, extents={**store.extents, "again": 2})])
    check(program, [replace(store, extents={"i": 128, "j": 32}, offset=call("rem", I, 64) * 32 + J)])
    check(program, [replace(store, offset=None)])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(st.integers(1, 2), st.integers(1, 70), st.integers(1, 70)),
    st.integers(1, 2),
    st.integers(0, 3),
    st.lists(st.tuples(st.integers(-2, 2), st.integers(-2, 2), st.integers(-20, 90)), max_size=3),
    st.integers(0, 10**6),
)
def test_coverage_is_exact_for_any_region_of_any_view(shape, stride, gap, edges, choice):
    """The region is written to the last matrix of a batch. NumPy says which elements that is."""
    batch, rows, columns = shape
    pitch = columns * stride + gap
    strides, size = (rows * pitch, pitch, stride), batch * rows * pitch + 5
    memory = Memory("out", DType.BF16, size, (View("out", 5, shape, strides),), True)
    out = DeviceTensor(memory, 5, shape, strides, Format.BF16)
    _, down, across = out.page_shape
    queue = Buffer(0, "queue", Format.BF16, down * across)
    region, tiles = mp.Region(down, across, tuple(mp.Edge(a, b, Expr(c)) for a, b, c in edges)), Tiles(queue, across, 1)
    compute = mp.Reserve(queue), sweep(down, across, BLANK, Pack(0, tiles)), mp.Push(queue)
    write = mp.Write(out, Expr((batch - 1) * down * across), region, tiles)
    program = assemble(
        (1, 1), (out,), (queue,), 0, (), compute, (mp.Wait(queue), write, mp.WriteBarrier(), mp.Pop(queue))
    )
    offset = I * pitch + J * stride + 5 + (batch - 1) * strides[0]
    store = Footprint(memory, {"i": rows, "j": columns}, offset, tuple(I * a + J * b - c for a, b, c in edges), STORE)
    check(program, [store])

    i, j = np.indices((rows, columns))
    inside = np.all([i >= 0, *(a * i + b * j < c for a, b, c in edges)], axis=0)
    offsets = offset.evaluate({"i": i, "j": j})[inside]
    if len(offsets):
        chosen = int(offsets[choice % len(offsets)])
        fewer = replace(store, guards=(*store.guards, equal(offset, chosen) - 1))
        assert f"writes offset {chosen:,} of `out`" in refusal(program, [fewer]).message
    others = np.setdiff1d(np.arange(size), offsets)
    chosen = int(others[choice % len(others)])
    more = Footprint(memory, {}, Expr(chosen), (), STORE)
    assert f"leaves out offset {chosen:,} of `out`" in refusal(program, [store, more]).message


@pytest.mark.parametrize("build", GOOD)
def test_forgetting_old_operations_changes_no_verdict(build, monkeypatch):
    program, stores = build()
    barriers = [statement for _, statement in program.statements if isinstance(statement, mp.ReadBarrier | mp.Pop)]
    spoilt = [without(program, victim) for victim in barriers]
    before = [str(refusal(each, stores)) for each in spoilt]
    monkeypatch.setattr(state, "_SMALL_POOL", 0)
    check(program, stores, batch=3)
    for each, verdict in zip(spoilt, before, strict=True):
        with pytest.raises(CheckError) as caught:
            check(each, stores, batch=3)
        assert str(caught.value) == verdict
