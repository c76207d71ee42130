"""Arguments, tuning, timing and diagnostics."""

import math
import runpy
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_array_equal
from triton.testing import do_bench

from tests.frontends.device import ReferenceDevice, line_with
from tilewright.diagnostics import InputError, KernelError, PlanError, UnsupportedError
from tilewright.frontends.triton.session import capture, launching_on
from tilewright.ir import dialect as tw
from tilewright.ir.launch import Tensor
from tilewright.ir.text import format_ir, parse_ir


@triton.jit
def doubled(x):
    return tl.sum(tl.join(x, x), 1)


@triton.jit(do_not_specialize=["n"])
def accumulate(x, out, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK < 100, "the block is too large")
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(out + i, i < n) + doubled(tl.load(x + i, i < n)), i < n)


def blocks(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def tuned(*sizes, pre_hook=None, **options):
    configs = [triton.Config({"BLOCK": size}, pre_hook=pre_hook) for size in sizes]
    return triton.autotune(configs, key=["n"], **options)(accumulate)


def test_importing_triton_loads_little_and_activates_nothing():
    script = """
import sys, triton
assert not triton.backends.backends["tilewright"].driver.is_active()
assert not {"xdsl", "torch", "tilewright.ir"} & set(sys.modules)
import tilewright.frontends.triton.session
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sessions_nest_and_leave_triton_as_it_was():
    def state():
        return triton.runtime.driver._active, triton.JITFunction.run, triton.testing.do_bench, list(sys.meta_path)

    before, x, out = state(), np.ones(8, np.float32), np.zeros(8, np.float32)
    with launching_on(outer := ReferenceDevice()):
        with launching_on(inner := ReferenceDevice()):
            accumulate[(1,)](x, out, 8, 8)
        accumulate[(1,)](x, out, 8, 8)
        accumulate[(0,)](x, out, 8, 8)
    assert state() == before
    assert len(outer.launches) == len(inner.launches) == 1
    assert outer.launches[0].kernel is inner.launches[0].kernel
    assert_array_equal(out, 4)


def test_capture_keeps_lines_and_stages(tmp_path):
    x = Tensor((20,), "bf16")
    launch = capture(accumulate, blocks, x, out=x, n=np.int64(20), BLOCK=8)
    assert (launch.grid, launch.arguments, launch.kernel.dynamic) == ((3, 1, 1), {"x": x, "out": x, "n": 20}, {"n"})
    (reduction,) = (op for op in launch.kernel.op.walk() if isinstance(op, tw.ReduceOp))
    assert {tw.location_of(op).line for op in reduction.walk()} == {line_with(doubled, "tl.sum")}
    assert {tw.location_of(op).file for op in launch.kernel.op.walk()} == {__file__}
    stages = dict(launch.kernel.stages())
    assert list(stages) == ["ttir", "translate", "close-inductions", "cse", "mask-writebacks", "dce"]
    (path := tmp_path / "kernel.mlir").write_text(stages["dce"])
    assert format_ir(parse_ir(path).ops.first) == format_ir(launch.kernel.op)


@triton.jit
def affine(tensors, line, bias, negate):
    i = tl.arange(0, 4)
    value = tl.load(tensors[0] + i) * line.slope + line.intercept
    if bias is not None:
        value += tl.load(bias + i)
    tl.store(tensors[1] + i, tl.where(negate, -value, value))


def test_tuples_none_and_scalars(device):
    x, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    affine[(1,)]((x, out), namedtuple("Line", "slope intercept")(0.5, 2**40), None, True)
    assert list(device.launches[0].arguments) == ["tensors.0", "tensors.1", "line.slope", "line.intercept", "negate"]
    assert_array_equal(out, -(x * 0.5 + np.float32(2**40)))


def test_a_compiled_kernel_takes_arrays_too(device):
    x, out = np.ones(8, np.float32), np.zeros(8, np.float32)
    accumulate.warmup(x, out, 8, 8, grid=(1,))[1, 1, 1](x, out, np.int32(8), 8)
    assert_array_equal(out, 2)


def test_a_read_only_view_may_overlap_what_is_written(device):
    whole = np.arange(12.0)
    accumulate[(1,)](np.broadcast_to(whole[:8], 8), whole[4:], 8, 8)
    assert_array_equal(whole[4:], np.arange(4, 12) + 2 * np.arange(8))


def test_a_tuning_key_may_be_a_tensor_of_any_rank_or_a_numpy_number(device):
    tried = []
    configs = [triton.Config({"BLOCK": size}, pre_hook=tried.append) for size in (8, 16)]
    kernel, out = triton.autotune(configs, key=["x", "n"])(accumulate), np.zeros(1)
    for n in (1, 1, 0):
        kernel[(1,)](np.ones(()), out, np.int32(n))
    assert out[0] == 4 and len(tried) == 3 + 2 * len(configs)


def test_autotune_asks_the_device_and_takes_effect_once(device):
    tried = []
    kernel = tuned(8, 128, 32, 16, pre_hook=lambda named: tried.append(named["BLOCK"]), reset_to_zero=["out"])
    kernel[blocks](np.ones(64, np.float32), out := np.full(64, 9, np.float32), 64)
    assert (tried, len(device.launches), kernel.best_config.kwargs) == ([8, 128, 32, 16, 32], 1, {"BLOCK": 32})
    assert_array_equal(out, 2)


def test_each_device_tunes_for_itself():
    class Narrow(ReferenceDevice):
        def estimated_seconds(self, launch):
            if launch.grid[0] < 8:
                raise PlanError(f"{launch.grid[0]} programs do not fit")
            return 1.0

    x, kernel = Tensor((64,), "f32"), triton.heuristics({"n": lambda named: 64})(tuned(32, 8))
    assert capture(kernel, blocks, x, x, device=ReferenceDevice()).grid == (2, 1, 1)
    assert capture(kernel, blocks, x, x, device=Narrow()).grid == (8, 1, 1)
    with pytest.raises(PlanError, match="4 programs"):
        capture(tuned(16, 32), blocks, x, x, 64, device=Narrow())
    with pytest.raises(InputError, match="needs a device"):
        capture(kernel, blocks, x, x)


def test_benchmarks_report_simulated_time_without_effects(device):
    x, out = np.ones(32, np.float32), np.zeros(32, np.float32)

    def twice():
        accumulate[blocks](x, out, 32, 8)
        accumulate[blocks](x, out, 32, 16)

    assert do_bench(twice) == pytest.approx(6)
    assert triton.testing.do_bench_cudagraph(twice, quantiles=[0.5, 0.2]) == pytest.approx([6, 6])
    assert math.isnan(triton.testing.do_bench(lambda: None))
    assert not device.launches and not out.any()


@triton.jit
def misshapen(x):
    return x + tl.arange(0, 8)


@triton.jit
def faulty(x, FAULT: tl.constexpr):
    i = tl.arange(0, 4)
    tl.store(x + i, 1)
    if FAULT == "shape":
        misshapen(i)
    if FAULT == "library":
        tl.sum(i, 3)
    if FAULT == "assembly":
        tl.store(x + i, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [i], tl.int32, True, 1))
    if FAULT == "width":
        tl.atomic_add(x.to(tl.pointer_type(tl.int64)), 1)
    if FAULT == "past":
        tl.store(x + 8, 2)
    if FAULT == "gap":
        tl.atomic_add(x + 4, 2)
    if FAULT == "forever":
        while tl.load(x) > 0:
            tl.store(x, 3)
    if FAULT == "assertion":
        tl.device_assert(i < 2, "too far")


@pytest.mark.parametrize(
    ("fault", "kind", "message", "where"),
    [
        ("shape", KernelError, "incompatible dimensions", line_with(misshapen, "return")),
        ("library", KernelError, "axis", line_with(faulty, "tl.sum")),
        ("assembly", UnsupportedError, "inline assembly", line_with(faulty, "mov.b32")),
        ("width", UnsupportedError, "i64 on a tensor of i32", line_with(faulty, "tl.int64")),
        ("past", KernelError, "a store at offset 8 is outside `x`", line_with(faulty, "x + 8")),
        ("gap", KernelError, "offset 4 (?s:.*) strided view", line_with(faulty, "x + 4")),
        ("forever", KernelError, "has not ended", line_with(faulty, "while")),
        ("assertion", KernelError, r"too far(?s:.*)element \(2,\)", line_with(faulty, "too far")),
    ],
)
def test_faults_name_their_line_and_change_nothing(device, monkeypatch, fault, kind, message, where):
    monkeypatch.setenv("TILEWRIGHT_PATIENCE", "0.1")
    whole = np.zeros((2, 16), np.int32) if fault == "gap" else np.zeros((1, 4), np.int32)
    with pytest.raises(kind, match=message) as caught:
        faulty[(1,)](whole[:, :4], fault, debug=True)
    assert (caught.value.location.file, caught.value.location.line) == (__file__, where)
    assert caught.value.hint and not whole.any()


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda x: accumulate[(1.5,)](x, x, 8, 8), "whole numbers"),
        (lambda x: accumulate[4](x, x, 8, 8), "one to three"),
        (lambda x: accumulate[(1,)]([1.0], x, 8, 8), "list"),
        (lambda x: accumulate[(1,)](x.astype(complex), x, 8, 8), "complex128"),
        (lambda x: accumulate[(1,)](x, x, 8), "BLOCK"),
        (lambda x: accumulate[(1,)](x, x, 8, 8, num_wraps=4), "num_wraps"),
    ],
)
def test_faulty_launches(device, launch, message):
    with pytest.raises(InputError, match=message) as caught:
        launch(np.zeros(8, np.float32))
    assert caught.value.location.line == line_with(accumulate, "def ")


@triton.jit
def chatty():
    tl.device_print("i", tl.arange(0, 2) - tl.program_id(0))


def test_device_print(device, capsys):
    chatty[(2,)]()
    assert capsys.readouterr().out.splitlines()[2:] == ["pid (1, 0, 0) idx (0) i: -1", "pid (1, 0, 0) idx (1) i: 0"]


@triton.jit
def shifted(x, places, out, shift):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(out + i, tl.load(x + shift + (i if places is None else tl.load(places + i))))


@pytest.mark.parametrize("shift", [0, 7, -5])
def test_a_load_reaches_the_allocation_around_a_view(device, shift):
    whole, out = np.arange(40.0), np.zeros(12)
    shifted[(3,)](whole[10:22], None, out, shift)
    assert_array_equal(out, whole[10 + shift :][:12])
    assert (device.launches[0].arguments["x"].shape == (12,)) == (shift == 0)


def test_a_gather_reaches_the_allocation_from_any_program(device):
    whole, places, out = np.arange(40.0), np.zeros(12, np.int32), np.zeros(12)
    places[5] = 25
    shifted[(3,)](whole[10:22], places, out, 0)
    assert_array_equal(out, places + 10)


def test_tuning_keys_need_not_be_parameters(device):
    kernel = triton.autotune([triton.Config({"BLOCK": 8}, num_warps=n) for n in (2, 4)], key=["absent"])(accumulate)
    kernel[blocks](np.ones(8, np.float32), out := np.zeros(8, np.float32), 8)
    assert_array_equal(out, 2)


@triton.jit
def checked_sum(a, b):
    tl.device_assert(a >= 0)
    return a + b


@triton.jit
def total(x: tl.const, out):
    tl.store(out, tl.reduce(tl.load(x + tl.arange(0, 4)), 0, checked_sum))


def test_a_combining_function_may_have_no_effects(device):
    total[(1,)](np.arange(4), out := np.zeros(1, np.int64))
    assert out[0] == 6
    with pytest.raises(UnsupportedError, match="in a combining function") as caught:
        total[(1,)](np.arange(4), out, debug=True)
    assert caught.value.location.line == line_with(total, "tl.reduce")


def test_awkward_text_survives_ttir(device, tmp_path, capsys):
    (path := tmp_path / 'größe "#loc1", {.py').write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef kernel():\n    tl.device_print('a\\\\ \"//\" -> {')\n"
    )
    runpy.run_path(str(path))["kernel"][(1,)]()
    assert device.launches[0].kernel.location.file == str(path)
    assert 'a\\ "//" -> {' in capsys.readouterr().out
