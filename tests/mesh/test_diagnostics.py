"""Each refusal names a file and a line, gives a hint, and leaves the tensors as they were."""

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw
from tests.mesh import kernels


@triton.jit
def unmasked_store(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < 100) + 1)


@triton.jit
def unmasked_load(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at + 1) + 1, at < 100)


@triton.jit
def scatter(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.load(x + at, at < 100).to(tl.int32) * 2, 5.0, at < 100)


@triton.jit
def assembly(x, out, BLOCK: tl.constexpr):
    value = tl.inline_asm_elementwise("vote.sync $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)
    tl.store(out, value)


@triton.jit
def discarded_load(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(at < 99, tl.load(x + at + 1), -1.0), at < 100)


@pytest.mark.parametrize(
    ("kernel", "words", "line"),
    [
        (unmasked_store, "store reaches outside `out`", "tl.store"),
        (unmasked_load, "load reaches outside `x`", "tl.load"),
        (scatter, "of `out`, which is outside", "tl.store"),
        (assembly, "assembly", "inline_asm"),
    ],
)
def test_a_faulty_kernel_is_refused(kernel, words, line):
    x, out = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    with pytest.raises(tw.TilewrightError, match=words) as caught, tw.simulate():
        kernel[(2,)](x, out, 64)
    assert caught.value.location.file == __file__
    assert line in caught.value.location.source
    assert caught.value.hint
    assert not out.any()


def test_a_load_outside_a_tensor_is_safe_if_its_value_is_discarded():
    x, out = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    with tw.simulate():
        discarded_load[(2,)](x, out, 64)
    assert out.tolist() == [*range(1, 100), -1]


def test_a_kernel_that_cannot_fit_l1_is_refused():
    x = np.ones((32, 4096), np.float32)
    with pytest.raises(tw.TilewrightError, match=r"no plan fits.*bytes of L1") as caught, tw.simulate(l1_budget=30_000):
        kernels.row_cumsum[(32,)](x, x, 4096, 4096)
    assert caught.value.location.file == kernels.__file__
    assert caught.value.hint
    assert (x == 1).all()


@triton.jit
def smooth(x, out, steps):
    level = 0.0
    for _ in range(steps):
        level = level * 0.5 + tl.load(x)
    tl.store(out, level)


def test_work_beyond_the_limits_is_refused_at_once():
    x = np.ones(1, np.float32)
    with pytest.raises(tw.TilewrightError, match="steps, and the limit is"), tw.simulate():
        smooth[(1,)](x, x.copy(), 2**31 - 2)
    huge = tw.Tensor((1 << 20, 1 << 20), "bf16")
    with pytest.raises(tw.TilewrightError, match="and the DRAM has 12"):
        tw.compile(kernels.transpose, (1 << 15, 1 << 15), huge, huge, 1 << 20, 1 << 20, 32)


def test_a_launch_with_nothing_to_do_costs_only_the_launch():
    empty = np.zeros(0, np.float32)
    with tw.simulate() as run:
        kernels.axpy[(1,)](empty, empty, empty.copy(), 1.5, 0, 1, 64)
    assert run.cycles == run.machine.launch_cycles
