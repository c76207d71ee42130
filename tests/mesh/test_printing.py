"""The listing of a lowered program."""

from dataclasses import replace

import numpy as np

from tests.sim.values_harness import BF16, Rig
from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.machine.formats import Format
from tilewright.mesh import program as code
from tilewright.mesh import scalar_ops as steps
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.printing import format_program

F32, LAP = DType.F32, Expr.of("lap")


def words(text):
    """The lines, with their indentation but without the spaces that align comments."""
    return ["  # ".join(part.rstrip() for part in line.split("  # ")) for line in text.splitlines()]


def test_a_listing_shows_declarations_code_and_source_lines():
    rig, dot, store = Rig(cores=(2, 1), alpha=1.0), Location("/home/gemm.py", 18), Location("/home/gemm.py", 20)
    a, c = rig.feed(np.zeros((64, 64), BF16)), rig.drain(np.zeros((40, 64), np.float32))
    matmul = ops.Matmul(0, a, a, 2, location=dot)
    scale = ops.Vector(0, "mul", (0,), F32, 0.5, location=dot)
    sweep = code.Sweep(2, 2, 1, 2, (matmul, scale, ops.Pack(0, c, LAP, location=store)), (ops.Setup(matmul),))
    assert words(format_program(rig.program(sweep, laps=3))) == EXPECTED.splitlines()


EXPECTED = """\
program test: 2x1 cores, hifi3, fp32 registers, 1 semaphores
tensor t0: 64x64 bf16 in dram
tensor t1: 40x64 fp32 in dram, written
scalar alpha: f32 = argument alpha
buffer 0 b0: 1 x 4 bf16 tiles, 8,192 B, exact
buffer 1 b1: 1 x 4 fp32 tiles, 16,384 B, exact

reader:
  for lap < 3:
    reserve b0
    read t0[page 0] 2x2 -> b0[%c + 2 * %r]
    read_barrier
    push b0

compute:
  for lap < 3:
    wait b0
    reserve b1
    sweep 2x2 by 1x2, setup matmul:
      r0 = matmul b0[%c + 2 * %r], rhs=b0[%c + 2 * %r], depth=2  # gemm.py:18
      r0 = mul.f32 r0, 0.5
      pack r0 -> b1[%c + 2 * %r], adding if lap  # gemm.py:20
    pop b0
    push b1

writer:
  for lap < 3:
    wait b1
    write b1[%c + 2 * %r] -> t1[page 0] 2x2
    write_barrier
    pop b1
"""


def test_transfers_and_scalar_steps_read_as_one_line_each():
    rig = Rig()
    tensor = rig.tensor(np.zeros(100, np.float32), start=2, shape=(9, 8), strides=(10, 1))
    block = ops.Tiles(rig.buffer(Format.FP32, 1, retained=True), 0, 0)
    add = steps.Compute("c", F32, "add", ("a", "b"))
    scalar = (
        steps.Fetch("x", F32, tensor, "offset", "mask", "other", True),
        steps.Accumulate(("sum",), (F32,), ("x",), ("a",), ("b",), (add,), ("c",)),
        steps.Put("sum", block, Expr(), LAP),
    )
    statements = (
        code.Pad(code.Region(1, 1, (code.Edge(-1, 1, LAP + 1),)), block, 0.0),
        code.When(LAP, (code.Multicast(block.buffer, code.Cores(Expr(), LAP, 4, 1)), code.WaitSemaphore(0, 3))),
        code.ScalarCode(Expr(1), LAP, scalar, None),
    )
    program = rig.program()
    lines = format_program(replace(program, code={**program.code, code.Role.READER: statements})).splitlines()
    assert lines[1:13] == [
        "tensor t0: 9x8 fp32 in dram, from 2 with strides (10, 1)",
        "buffer 0 b0: 1 x 1 fp32 tiles, 4,096 B, retained",
        "",
        "reader:",
        "  pad 1x1 where column - row < lap + 1, tiles=b0[0], value=0.0",
        "  when lap:",
        "    multicast b0, cores=4x1 at (0, lap)",
        "    wait_semaphore 0, value=3",
        "  for each row < 1, column < lap:",
        "    x: f32 = fetch t0, offset=offset, mask=mask, other=other, contiguous=True",
        "    sum = accumulate x, left=(a), right=(b), combined=(c):",
        "      c: f32 = add a, b",
    ]
