"""Loops whose trips vary, and softmaxes over long axes: what analysis makes of them, and each way to run them."""

import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16

import tilewright as tw
from examples import attention, decode
from tests.mesh import kernels
from tests.mesh.cases import Case
from tilewright.frontends.triton.session import capture
from tilewright.machine.files import load_mesh
from tilewright.mesh import program as p
from tilewright.mesh.analysis import analyse
from tilewright.mesh.options import Options, Technique
from tilewright.mesh.plan import Plan
from tilewright.mesh.target import MeshTarget
from tilewright.target import Effects


@triton.jit
def step(q, k_ptr, v_ptr, keys, visible, peak, total, acc):
    offsets = keys[:, None] * 32 + tl.arange(0, 32)[None, :]
    scores = tl.dot(q, tl.trans(tl.load(k_ptr + offsets))) * 0.25
    if visible is not None:
        scores = tl.where(visible, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    acc = tl.dot(weights.to(q.dtype), tl.load(v_ptr + offsets), acc * decay[:, None])
    return new_peak, total * decay + tl.sum(weights, 1), acc


@triton.jit
def banded(q_ptr, k_ptr, v_ptr, out_ptr, logs_ptr, FORM: tl.constexpr):
    first = tl.program_id(0) * 64
    rows = first + tl.arange(0, 64)
    offsets = rows[:, None] * 32 + tl.arange(0, 32)[None, :]
    q = tl.load(q_ptr + offsets)
    peak, total, acc = (
        tl.full([64], float("-inf"), tl.float32),
        tl.zeros([64], tl.float32),
        tl.zeros([64, 32], tl.float32),
    )
    begin = tl.maximum(first - 64, 0) if FORM == "window" else 0
    if FORM == "two loops":
        begin = first
        for start in range(0, first, 32):
            peak, total, acc = step(q, k_ptr, v_ptr, start + tl.arange(0, 32), None, peak, total, acc)
    end = tl.num_programs(0) * 64 if FORM == "every trip" else first + 64
    for start in range(begin, end, 32):
        keys = start + tl.arange(0, 32)
        visible = None if FORM == "whole blocks" else keys[None, :] <= rows[:, None]
        peak, total, acc = step(q, k_ptr, v_ptr, keys, visible, peak, total, acc)
    tl.store(out_ptr + offsets, acc / total[:, None])
    tl.store(logs_ptr + rows, peak + tl.log2(total))


@triton.jit
def one_head(q_ptr, k_ptr, v_ptr, out_ptr, length, GROUP: tl.constexpr, FORM: tl.constexpr):
    """One program for each query head. It multiplies by `tl.sum`, or by a `tl.dot` whose other rows are masked."""
    head, features = tl.program_id(0), tl.arange(0, 64)
    rows = tl.arange(0, 16)[:, None]
    if FORM == "dot":
        q = tl.load(q_ptr + (head + rows) * 64 + features[None, :], rows < 1, 0.0)
        cache = head // GROUP * length * 64
        out, _ = decode.attend(q, k_ptr + cache, v_ptr + cache, 0, length, 0.125, 64)
        tl.store(out_ptr + (head + rows) * 64 + features[None, :], out, rows < 1)
    else:
        q = tl.load(q_ptr + head * 64 + features).to(tl.float32)
        peak, total, acc = float("-inf"), 0.0, tl.zeros([64], tl.float32)
        for start in range(0, length, 64):
            offsets = (head // GROUP * length + start + tl.arange(0, 64)[:, None]) * 64 + features[None, :]
            scores = tl.sum(q[None, :] * tl.load(k_ptr + offsets).to(tl.float32), 1) * 0.125
            new_peak = tl.maximum(peak, tl.max(scores, 0))
            weights, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
            acc = acc * decay + tl.sum(weights[:, None] * tl.load(v_ptr + offsets).to(tl.float32), 0)
            peak, total = new_peak, total * decay + tl.sum(weights, 0)
        tl.store(out_ptr + head * 64 + features, acc / total)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(bfloat16)


def banded_case(form, length=320):
    q, k, v = (normal(length, 32, seed=seed) for seed in range(3))
    rows, keys = np.indices((length, length))
    visible = keys < rows // 64 * 64 + 64 if form == "whole blocks" else keys <= rows
    visible &= (keys >= rows // 64 * 64 - 64) | (form != "window")
    weights = np.exp2(q.astype("f8") @ k.astype("f8").T / 4) * visible
    expected = {"out_ptr": weights @ v.astype("f8") / weights.sum(1)[:, None], "logs_ptr": np.log2(weights.sum(1))}
    arguments = q, k, v, np.zeros((length, 32), "f4"), np.zeros(length, "f4"), form
    return Case(banded, (length // 64,), arguments, expected, 0.008)


def causal_case(length=300):
    q, k, v = normal(1, 2, length, 64), normal(1, 1, length, 64), normal(1, 1, length, 64, seed=1)
    arguments = q, k, v, np.zeros_like(q), 0.125, length, 2, 64, True, 64, 64
    expected = {"out_ptr": attention.reference(q, k, v, True)}
    return Case(attention.attention_kernel, (-(-length // 64), 2), arguments, expected, 0.008)


def decode_case(lengths=(0, 1, 200, 512)):
    batch, lengths = len(lengths), np.array(lengths, np.int32)
    q, k, v = normal(batch, 4, 64), normal(batch, 1, 512, 64), normal(batch, 1, 512, 64, seed=1)
    expected = {"out_ptr": decode.reference(q, k, v, np.maximum(lengths, 1)) * (lengths > 0)[:, None, None]}
    for sequence, length in enumerate(lengths):
        k[sequence, :, length:] = v[sequence, :, length:] = np.nan
    arguments = q, k, v, lengths, np.zeros_like(q), 0.125, 512, 4, 64, 16, 128
    return Case(decode.decode_kernel, (1, batch), arguments, expected, 0.008)


def one_head_case(form):
    q, k, v = normal(1, 16, 64), normal(1, 2, 256, 64), normal(1, 2, 256, 64, seed=1)
    return Case(
        one_head, (16,), (q, k, v, np.zeros_like(q), 256, 8, form), {"out_ptr": decode.reference(q, k, v)}, 0.008
    )


def analysis_of(case):
    return analyse(capture(case.kernel, case.grid, *case.arguments))


def pins(rows, keys, x=(), y=(), **more):
    return {"blocks": {"m": rows, "n": keys}, "x": x, "y": y, **more}


PINNED = {
    "one pass": (causal_case, pins(64, 64, [["m", 2]])),
    "kept scores": (causal_case, pins(32, 320, [["m", 3]], [["b", 2]])),
    "cores with nothing to sum": (causal_case, pins(96, 32, [["n", 4]], [["m", 2]], fan_in=4)),
    "a block for each core": (causal_case, pins(32, 128, [["n", 3]], fan_in=2)),
    "lengths": (decode_case, pins(32, 160, [["b", 3]])),
    "shared lengths": (decode_case, pins(32, 64, [["n", 3]], [["b", 2]], fan_in=3)),
    "logarithms": (lambda: banded_case("causal"), pins(64, 96, [["n", 2]])),
    "two loops": (lambda: banded_case("two loops"), pins(32, 64, [["b", 2]])),
}
"""Each way to run a softmax under a limit."""


def pinned(name, accumulate, **options):
    make, plan = PINNED[name]
    case = make()
    case.options = {"plan": plan, "accumulate": accumulate, "cache": False, "top_k": 1, **options}
    case.tolerance += 0.012 * (accumulate == "bf16")
    return case


@pytest.mark.parametrize("accumulate", ["fp32", "bf16"])
@pytest.mark.parametrize("name", PINNED)
def test_each_way_gives_numpys_result(name, accumulate):
    case = pinned(name, accumulate)
    result = case.compile().simulate()
    case.check()
    assert result.bound_cycles <= result.cycles


@pytest.mark.parametrize("form", ["causal", "window", "two loops", "every trip", "whole blocks"])
def test_a_ragged_loop_becomes_an_axis_with_a_limit(form):
    case = banded_case(form)
    analysis = analysis_of(case)
    assert not analysis.nest.counters and "n" in analysis.limits
    result = case.compile(cores=(2, 2), cache=False, top_k=1).simulate()
    case.check()
    assert result.details["scalar_share"] < 0.05


def test_masked_tiles_cost_nothing():
    def vector_cycles(*without):
        target = MeshTarget(load_mesh("wormhole"), Options(plan=Plan(**pins(32, 320)), without=without, cache=False))
        launch = capture((case := banded_case("every trip")).kernel, case.grid, *case.arguments)
        return target.compile(launch).run(launch, Effects.NONE).details["busy_cycles"]["vector"]

    assert vector_cycles() < 0.6 * vector_cycles(Technique.LIMITS)


def test_a_long_softmax_reads_its_keys_once():
    program = pinned("one pass", "fp32").compile().executable.program
    assert [s.tensor.name for _, s in program.statements if isinstance(s, p.Read)].count("k_ptr") == 1


def test_time_and_work_follow_the_lengths():
    short, long = (decode_case(lengths) for lengths in ((32, 96), (512, 512)))
    results = [case.compile(plan=pins(32, 128, [["b", 2]])).simulate() for case in (short, long)]
    short.check(), long.check()
    for result, tokens in zip(results, (128, 1024), strict=True):
        assert result.details["work"]["dram_bytes"] == pytest.approx((tokens + 8) * 256, rel=0.01)
    assert results[0].cycles < results[1].cycles / 2


def test_a_row_may_start_with_masked_blocks():
    x, out = normal(32, 256).astype("f4"), np.zeros((32, 256), "f4")
    x[::2, :200] = -np.inf
    plan = {"blocks": {"j": 32}, "x": [["j", 2]], "y": []}
    program = tw.compile(kernels.softmax, (32,), x, out, 32, 256, 256, 256, plan=plan)
    program.simulate()
    assert program.executable.graph.rescalings
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-4)


def test_a_plan_saved_for_the_loop_as_written_still_runs():
    case = causal_case()
    saved = case.compile(plan={"online": True}, cores=(2, 2), top_k=1).simulate(values=False).plan
    del saved["online"]
    assert case.compile(plan=saved, cores=(2, 2)).simulate().plan == saved
    case.check()


@pytest.mark.parametrize(
    ("form", "accumulate", "rows"), [("dot", "fp32", 8), ("sum", "bf16", 8), ("sum", "fp32", None)]
)
def test_heads_that_share_keys_share_a_tile(form, accumulate, rows):
    case = one_head_case(form)
    case.tolerance += 0.012 * (accumulate == "bf16")
    program = case.compile(accumulate=accumulate, cores=(2, 1), top_k=1)
    program.simulate()
    case.check()
    assert program.executable.graph.analysis.nest.extents.get("m") == rows


@triton.jit
def segments(x_ptr, bounds_ptr, out_ptr, FORM: tl.constexpr):
    """Reduces a run of rows whose ends are data."""
    first, last = tl.load(bounds_ptr + tl.program_id(0)), tl.load(bounds_ptr + tl.program_id(0) + 1)
    if FORM != "anywhere":
        first, last = first * 32, last * 32 - (0 if FORM == "unmasked" else 5)
    lanes, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    total = tl.full([32, 32] if FORM == "by lanes" else [1, 32], -1.0, tl.float32)
    for start in range(first, last, 32):
        rows = last - 1 - (start - first) - lanes if FORM == "backwards" else start + lanes
        mask = None if FORM == "unmasked" else (rows < last) & (rows >= first)
        x = tl.load(x_ptr + rows * 32 + columns, mask, None if mask is None else 0.0)
        if FORM == "maximum":  # Here the zeros beyond the end count, as far as the last trip goes.
            total = tl.maximum(total, tl.max(x - 9, 0, keep_dims=True))
        else:
            total += x if FORM == "by lanes" else tl.sum(x + (FORM == "counted"), 0, keep_dims=True)
    tl.store(out_ptr + tl.program_id(0) * 1024 + lanes * 32 + columns, total)


@pytest.mark.parametrize("form", ["masked", "unmasked", "anywhere", "backwards", "by lanes", "maximum", "counted"])
def test_a_loop_that_data_ends_agrees_with_the_interpreter(form):
    x, bounds = normal(320, 32).astype("f4") * 4, np.array([0, 3, 3, 4, 9], np.int32) * (7 if form == "anywhere" else 1)
    x[288:] = np.nan
    ours, expected = np.zeros((2, 4, 32, 32), "f4")
    tw.compile(segments, (4,), x, bounds, ours, form, cores=(2, 1), top_k=1).simulate()
    tw.compile(segments, (4,), x, bounds, expected, form, machine="reference").simulate()
    np.testing.assert_allclose(ours, expected, atol=1e-3)


@pytest.mark.parametrize("keys", [{"blocks": {"n": 128}, "y": []}, {"blocks": {"n": 32}, "y": [["n", 4]]}])
def test_a_shared_block_is_padded_beyond_its_senders_own_limit(keys):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 100, 32), np.float32)
    shared = {"share": "x", "sender": "first"}
    plan = keys | {"blocks": keys["blocks"] | {"m": 32}, "x": [["m", 4]], "loads": {"k_ptr": shared, "v_ptr": shared}}
    with tw.simulate(plan=plan):
        attention.attention(q, k, v, out := np.zeros_like(q), True, 32, 32)
    np.testing.assert_allclose(out, attention.reference(q, k, v, True), atol=0.01)


@triton.jit
def weighted_mean(scores_ptr, v_ptr, out_ptr, sums_ptr, N, KEEPS_SUM: tl.constexpr, TURNED: tl.constexpr):
    rows, keys = tl.arange(0, 32), tl.arange(0, 256)
    scores = tl.load(scores_ptr + rows[:, None] * N + keys[None, :], keys[None, :] < N, float("-inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    v, total = tl.load(v_ptr + keys[:, None] * 32 + rows[None, :], keys[:, None] < N, 0.0), tl.sum(weights, 1)
    out = tl.dot(weights.to(v.dtype), v) / total[:, None]
    tl.store(out_ptr + rows[:, None] * 32 + rows[None, :], tl.trans(out) if TURNED else out)
    if KEEPS_SUM:
        tl.store(sums_ptr + rows, total)


@pytest.mark.parametrize(("dtype", "turned"), [(bfloat16, False), (bfloat16, True), (np.float16, False)])
def test_rounded_weights_give_a_true_mean(dtype, turned):
    """Weights that all round the same way would otherwise move the mean of a constant."""
    scores, ones = np.full((32, 200), np.log(0.502), np.float32), np.ones((200, 32), dtype)
    scores[:, 0], out, sums = 0, np.zeros((32, 32), np.float32), np.zeros(32, np.float32)
    tw.compile(weighted_mean, (1,), scores, ones, out, sums, 200, False, turned, top_k=1).simulate()
    np.testing.assert_allclose(out, 1, rtol=1e-5)


def test_a_sum_of_weights_that_is_stored_is_not_rounded():
    scores, out, sums = np.full((32, 200), np.log(0.502), np.float32), np.zeros((32, 32), "f4"), np.zeros(32, "f4")
    scores[:, 0] = 0
    tw.compile(weighted_mean, (1,), scores, np.ones((200, 32), bfloat16), out, sums, 200, True, False).simulate()
    np.testing.assert_allclose(sums, 1 + 199 * 0.502, rtol=1e-5)
