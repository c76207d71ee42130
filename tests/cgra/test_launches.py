"""What the C front end never writes, against the reference interpreter."""

from itertools import combinations, product

import numpy as np
import pytest

from tilewright.cgra.alu import code_of, evaluate
from tilewright.cgra.legalize import expanded
from tilewright.cgra.loops.values import Substitution, make, variable, word
from tilewright.cgra.target import CgraTarget
from tilewright.diagnostics import KernelError
from tilewright.ir import primitives
from tilewright.ir.dtypes import DType
from tilewright.ir.interpreter import interpret
from tilewright.ir.launch import Kernel, Launch
from tilewright.ir.text import parse_ir
from tilewright.machine.fabric import INTEGER_OPERATIONS
from tilewright.machine.files import load_fabric
from tilewright.target import Effects

pytest.importorskip("islpy", reason="needs the cgra extra")

GRID = """tw.kernel @k(%x: !tw.buffer<i32>, %y: !tw.buffer<i32>, %n: i32, %step: i32) {
  %true = tw.constant 1 : i1
  %seven = tw.constant 7 : i32
  %p = tw.program_id axis=0 : i32
  tw.for(%n, %p, %step) (%i: i32) {
    %odd = tw.apply lt(%i, %seven) : i1
    %v = tw.load(%x, %i, %odd, %p) : i32
    %old = tw.atomic add(%y, %p, %true, %v) : i32
    tw.store(%x, %i, %odd, %old)
    tw.yield
  }
  tw.yield
}"""


def kernel(tmp_path, text):
    (tmp_path / "k.mlir").write_text(text)
    return Kernel(parse_ir(tmp_path / "k.mlir").body.block.first_op, "k", frozenset({"n", "step"}))


def launch(kernel, n, step):
    data = np.arange(40, dtype=np.int32)
    return Launch(kernel, (4, 1, 1), {"x": data[2:], "y": data[20:24], "n": n, "step": step})


def test_one_program_serves_any_run_time_scalars(tmp_path):
    ours = kernel(tmp_path, GRID)
    executable = CgraTarget(load_fabric("fusion")).compile(launch(ours, 0, 1))
    for n, step in [(12, -1), (11, -3), (0, 1), (5, 2)]:
        found, expected = launch(ours, n, step), launch(ours, n, step)
        executable.run(found, Effects.ALL)
        interpret(expected)
        np.testing.assert_array_equal(found.arguments["x"], expected.arguments["x"])


def test_a_failed_run_changes_nothing(tmp_path):
    failing = Launch(
        kernel(tmp_path, GRID), (4, 1, 1), {"x": np.ones(9, np.int32), "y": np.ones(2, np.int32), "n": 8, "step": -1}
    )
    with pytest.raises(KernelError, match="outside `y`"):
        CgraTarget(load_fabric("fusion")).compile(failing).run(failing, Effects.ALL)
    assert (failing.arguments["x"] == 1).all() and (failing.arguments["y"] == 1).all()


@pytest.mark.parametrize("dtype", [DType.I8, DType.I32, DType.I64])
def test_the_alu_agrees_with_numpy_at_the_edges(dtype):
    (low, high), bits = dtype.limits, 8 * dtype.numpy.itemsize
    numbers = [low, low + 1, -7, -1, 0, 1, 3, bits - 1, bits, high]
    for name in set(INTEGER_OPERATIONS) - {"pass", "select"}:
        a, b = (each.ravel().astype(dtype.numpy) for each in np.meshgrid(numbers, numbers))
        found = [evaluate(code_of(name), bits, x, y, 0) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        assert found == primitives.evaluate(name, [a, b], dtype).tolist(), name


@pytest.mark.parametrize("dtype", [DType.I8, DType.I32, DType.I64])
@pytest.mark.parametrize("name", ["div", "udiv"])
def test_a_division_by_a_constant_is_right_at_the_ends_of_any_range(name, dtype):
    low, high = dtype.limits
    ends = [end for end in (low, -(2**31) + 1, -16383, -8, 0, 7, 100, 16383, 2**31 - 1, high) if low <= end <= high]
    checked = 0
    for span, divisor in product(combinations(sorted(set(ends)), 2), (3, 7, 8, 10, 127)):
        x = variable("x", dtype, span)
        if (quotient := make(name, x, divisor)).op == name and (simpler := expanded(quotient)):
            found = [Substitution({x: word(end, dtype)})(simpler).number for end in span]
            operands = [np.array(each, dtype.numpy) for each in (span, divisor)]
            assert found == primitives.evaluate(name, operands, dtype).tolist()
            checked += 1
    assert checked > 20
