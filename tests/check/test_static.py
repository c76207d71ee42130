"""Faults that show in a program's text."""

from dataclasses import replace

import pytest

from tests.check.programs import ZERO, altered, assemble, find, matmul, rewrite, sweep
from tests.check.runner import MACHINE
from tilewright.diagnostics import CheckError, Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.machine.formats import Format
from tilewright.mesh import program as mp
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.check import check_program
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Buffer, Direction, Pack, Setup, Tiles, Unpack, Vector

F32, I32 = DType.F32, DType.I32
GOOD, _ = matmul()
PLAIN = Tiles(Buffer(0, "plain", Format.BF16, 16, scratch=True), 4, 1)
EXACT = Tiles(Buffer(1, "exact", Format.FP32, 16, scratch=True, exact=True), 4, 1)
WHOLE = Tiles(Buffer(2, "whole", Format.INT32, 16, scratch=True), 4, 1)
LOAD, SAVE, EXP = Unpack(0, PLAIN), Pack(0, PLAIN), Vector(0, "exp", (0,), F32)
PRODUCT = ops.Matmul(0, PLAIN, PLAIN, 1)


def refusal(program, budget=None):
    with pytest.raises(CheckError) as caught:
        check_program(program, MACHINE, budget)
    return caught.value


def computing(statement):
    return assemble((1, 1), (), (PLAIN.buffer, EXACT.buffer, WHOLE.buffer), 0, compute=(statement,))


def test_an_oversized_buffer_is_named():
    huge = Buffer(9, "huge", Format.FP32, 200, 2, location=Location("kernel.py", 12))
    error = refusal(replace(GOOD, buffers=(*GOOD.buffers, huge)))
    assert str(error).splitlines()[:2] == [
        "kernel.py:12: error: buffers need 1,681,408 bytes of L1 on each core, and wormhole has 1,393,312",
        "note: the largest is `huge`, 2 x 819,200 bytes",
    ]


@pytest.mark.parametrize(("layout", "shard", "pages"), [(Layout.L1, None, 1), (Layout.L1_HEIGHT, (2, 5), 10)])
def test_resident_tensors_count_towards_the_budget(layout, shard, pages):
    program = replace(GOOD, tensors=(*GOOD.tensors, replace(GOOD.tensors[0], layout=layout, shard=shard)))
    needed = 43_008 + pages * 2048
    check_program(program, MACHINE, needed)
    assert f"need {needed:,} bytes of L1 on each core, and the budget is" in refusal(program, needed - 1).message


@pytest.mark.parametrize(
    ("changes", "wording"),
    [
        ({"cores": (9, 2)}, "needs 9x2 cores, and wormhole has 8x8"),
        ({"semaphores": 17}, "needs 17 semaphores, and a core of wormhole has 16"),
        ({"semaphores": 3}, "uses semaphore 3, and the program has 3"),
        ({"buffers": (*GOOD.buffers, Buffer(32, "more", Format.BF16, 1))}, "needs 33 circular buffers"),
        ({"buffers": (*GOOD.buffers, Buffer(0, "twin", Format.BF16, 1))}, "`lhs` has no index of its own"),
        ({"buffers": GOOD.buffers[1:]}, "a buffer `lhs` that the program does not declare"),
        ({"tensors": GOOD.tensors[1:]}, "a layout of `a` that the program does not declare"),
        ({"tensors": (*GOOD.tensors, replace(GOOD.tensors[2], shape=(1, 9)))}, "holds more than one copy"),
        ({"scalars": {f"s{n}": (f"s{n}", I32) for n in range(400)}}, "needs 403 run-time arguments"),
    ],
)
def test_limits_and_declarations(changes, wording):
    assert wording in refusal(replace(GOOD, **changes)).message


LHS, _, OUT, TOKEN, SUMS = GOOD.buffers


@pytest.mark.parametrize(
    ("before", "planted", "wording"),
    [
        (mp.Write, mp.Let("n", Expr.of("k")), "this Let uses `k` before it is defined"),
        (mp.Write, mp.Let("row", ZERO), "defines `row`, which belongs to scalar code"),
        (mp.Fence, mp.ReadBarrier(), "this ReadBarrier cannot run on the compute processor"),
        (mp.Write, mp.Fence(TOKEN), "this Fence cannot run on the writer processor"),
        (mp.Write, mp.Reserve(LHS), "makes the writer a second producer of `lhs`, after the reader"),
        (mp.Write, mp.Pop(LHS), "makes the writer a second consumer of `lhs`, after the compute"),
        (mp.Write, mp.ScalarCode(ZERO, ZERO, (), SUMS), "makes the writer a second user of `sums`"),
        (mp.Write, mp.Wait(SUMS), "needs `sums` to be a queue"),
        (mp.Write, mp.Wait(TOKEN), "uses `token` both for data and for a fence"),
        (mp.Write, mp.Peek("n", OUT), "needs int32, and `out` holds bf16"),
        (mp.Write, mp.MulticastSemaphore(0, mp.Cores(ZERO, ZERO, 1, 1)), "holds no other core"),
        (mp.Write, replace(find(GOOD, mp.Write), tensor=GOOD.tensors[0]), "`a`, which the kernel only reads"),
        (mp.Write, replace(find(GOOD, mp.Write), tiles=EXACT), "between bf16 `c` and fp32 `exact`"),
    ],
)
def test_a_misplaced_statement_is_named(before, planted, wording):
    planted = replace(planted, location=Location("kernel.py", 500))
    error = refusal(rewrite(GOOD, lambda old: [planted, old] if isinstance(old, before) else [old]))
    assert wording in error.message
    assert error.location.line == 500


def test_registers_hold_half_as_many_wide_tiles():
    program = computing(sweep(4, 4, LOAD, SAVE, height=2, width=4))
    check_program(replace(program, wide_registers=False), MACHINE, None)
    assert refusal(program).message == "a sub-block of 2x4 needs 8 destination tiles, and a section has 4"


def test_integers_need_wide_registers():
    program = computing(sweep(1, 1, Unpack(0, WHOLE), Pack(0, WHOLE)))
    check_program(program, MACHINE, None)
    assert "needs 32-bit destination registers" in refusal(replace(program, wide_registers=False)).message


@pytest.mark.parametrize(
    ("statement", "wording"),
    [
        (sweep(4, 4, LOAD, SAVE, height=3), "a sub-block of 3x1 tiles does not divide 4x4"),
        (sweep(2, 2, ops.Move(0, 2, F32), SAVE, width=2), "needs 6 destination tiles"),
        (sweep(1, 1, SAVE, LOAD), "this Unpack comes after a Pack"),
        (sweep(1, 1, replace(PRODUCT, rhs=EXACT), SAVE), "gives the matrix unit `exact`, which is exact"),
        (sweep(1, 1, ops.Combine(0, "add", WHOLE, PLAIN), SAVE), "gives the matrix unit `whole`, which is int32"),
        (sweep(1, 1, ops.Combine(0, "div", PLAIN, PLAIN), SAVE), "asks the matrix unit for `div`"),
        (sweep(2, 2, replace(PRODUCT, rhs=Tiles(PLAIN.buffer, 1, 4)), SAVE, width=2), "side by side"),
        (sweep(1, 1, Vector(0, "exp", (0,), I32), SAVE), "which the vector unit of wormhole lacks"),
        (sweep(1, 1, Vector(1, "exp", (0,), F32), SAVE), "must work in place"),
        (sweep(1, 1, Vector(1, "add", (0,), F32, 1.0), SAVE), "must work in place"),
        (sweep(1, 1, Vector(0, "add", (0,), F32), SAVE), "the 2 operands that it takes"),
        (sweep(1, 1, Vector(0, "div", (0,), F32, 2.0), SAVE), "gives an immediate to `div`"),
        (sweep(1, 1, ops.Fold(0, "add", PLAIN, 2, 1, 0, F32), SAVE), "the register that holds its result"),
        (sweep(1, 1, ops.Collapse(0, "sub", Direction.DOWN, F32), SAVE), "cannot reduce with `sub`"),
        (sweep(2, 1, ops.Cumsum(0), SAVE, height=2), "needs a sub-block of one tile"),
        (sweep(2, 1, EXP, ops.Cumsum(0), SAVE), "other work for the vector unit"),
        (mp.Sweep(1, 1, 1, 1, (LOAD, SAVE), (Setup(SAVE),)), "this Unpack runs without the unpacker set up"),
        (mp.Sweep(1, 1, 1, 1, (SAVE,), (Setup(Pack(0, EXACT)),)), "this Pack runs without the packer set up"),
        (mp.Sweep(1, 1, 1, 1, (PRODUCT,), (Setup(PRODUCT), Setup(EXP))), "this Matmul runs without the unpacker"),
        (mp.Sweep(1, 1, 1, 1, (EXP,), (Setup(EXP), Setup(PRODUCT))), "this Vector runs without the vector unit"),
        (
            mp.Sweep(2, 1, 1, 1, (LOAD, Setup(PRODUCT), PRODUCT), (Setup(LOAD),)),
            "this Unpack runs after the first section without the unpacker set up",
        ),
    ],
)
def test_a_faulty_sweep_is_named(statement, wording):
    error = refusal(computing(statement))
    assert wording in error.message
    assert error.location.line == 1


def test_an_operation_is_blamed_at_its_own_line():
    victim, line = find(GOOD, mp.Sweep), Location("kernel.py", 77)
    assert refusal(altered(GOOD, victim, ops=(*victim.ops, replace(EXP, location=line)))).location == line
