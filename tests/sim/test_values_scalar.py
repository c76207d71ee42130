"""Scalar code, against plain Python loops."""

import numpy as np
import pytest

from tests.sim.values_harness import BF16, Rig, normal
from tilewright.diagnostics import KernelError, Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, less
from tilewright.ir.launch import Tensor
from tilewright.machine.formats import Format
from tilewright.mesh.program import Role, ScalarCode
from tilewright.mesh.scalar_ops import COLUMN, ROW, Accumulate, Compute, Deposit, Evaluate, Fetch, Get, Literal, Put
from tilewright.mesh.sim.values import scalar

F32, I32, BOOL = DType.F32, DType.I32, DType.BOOL
R, C = Expr.of(ROW), Expr.of(COLUMN)
CONSTANTS = Literal("yes", BOOL, 1), Literal("zero", I32, 0), Literal("one", I32, 1)


@pytest.fixture(autouse=True, params=[37, scalar._BATCH])
def _batch_size(request, monkeypatch):
    monkeypatch.setattr(scalar, "_BATCH", request.param)


def run(rig, shape, *steps):
    staging = rig.buffer(Format.INT32, 1, scratch=True)
    code = ScalarCode(*map(Expr, shape), (*CONSTANTS, *steps), staging, location=Location("kernel.py", 12))
    rig.run(code, role=Role.READER)


def indices(low, high, shape):
    return np.random.default_rng(0).integers(low, high, shape).astype(np.int32)


def test_values_have_the_kernels_own_types():
    rig, x = Rig(alpha=0.25), normal(33, 40).astype(np.float16)
    narrow, squares, conditions = np.zeros((40, 33), np.int32), *np.zeros((2, 33, 40), np.float32)
    run(
        rig,
        x.shape,
        Get("x", DType.F16, rig.feed(x), R, C),
        Compute("square", DType.F16, "mul", ("x", "x")),
        Put("square", rig.drain(squares), R, C),
        Compute("wide", F32, "cast", ("x",)),
        Evaluate("alpha", F32, Expr.of("alpha")),
        Compute("above", BOOL, "gt", ("wide", "alpha")),
        Put("above", rig.drain(conditions), R, C),
        Evaluate("wrapped", DType.I8, R * 40 + C),
        Put("wrapped", rig.drain(narrow), C, R),
    )
    np.testing.assert_array_equal(squares, x * x)
    np.testing.assert_array_equal(conditions, x > 0.25)
    np.testing.assert_array_equal(narrow.T, np.arange(x.size).astype(np.int8).reshape(x.shape))


def test_the_last_put_stays_and_the_rest_of_the_slot_is_poison():
    rig, result = Rig(), np.zeros((32, 32), np.int32)
    target = rig.drain(result)
    run(rig, (3, 9), Evaluate("n", I32, R * 9 + C), Put("n", target, Expr(), C), Put("one", target, Expr(), C + 1))
    assert result[0, :10].tolist() == [*range(18, 27), 1]
    assert (result[1:] > 2**30).all()


def test_a_gather_gives_other_where_masked_or_outside():
    rig, table, result = Rig(), normal(3, 5, 40).astype(BF16), np.zeros((8, 50), BF16)
    offsets = indices(-50, 650, result.shape)
    run(
        rig,
        result.shape,
        Get("offset", I32, rig.feed(offsets), R, C),
        Evaluate("mask", BOOL, less(C, 45)),
        Literal("other", DType.BF16, -9),
        Fetch("value", DType.BF16, rig.tensor(table), "offset", "mask", "other", False),
        Put("value", rig.drain(result), R, C),
    )
    live = (offsets >= 0) & (offsets < 600) & (np.arange(50) < 45)
    np.testing.assert_array_equal(result, np.where(live, table.take(offsets, mode="clip"), BF16.type(-9)))


@pytest.mark.parametrize("bins", [1, 7, 5000])
def test_each_element_sees_the_deposits_before_it(bins):
    rig, keys, counts, seen = (
        Rig(),
        indices(0, bins, (6, 50)),
        np.zeros((1, bins), np.int32),
        np.zeros((6, 50), np.int32),
    )
    tensor = rig.tensor(counts, written=True)
    run(
        rig,
        keys.shape,
        Get("key", I32, rig.feed(keys), R, C),
        Fetch("old", I32, tensor, "key", "yes", "zero", False),
        Compute("new", I32, "add", ("old", "one")),
        Deposit("new", tensor, "key", "yes"),
        Fetch("again", I32, tensor, "key", "yes", "zero", False),
        Put("again", rig.drain(seen), R, C),
    )
    flat = keys.ravel().tolist()
    np.testing.assert_array_equal(counts[0], np.bincount(flat, minlength=bins))
    assert seen.ravel().tolist() == [flat[: place + 1].count(key) for place, key in enumerate(flat)]


def test_an_address_that_an_earlier_deposit_mends_is_no_fault():
    rig, links = Rig(), np.array([[1, 99, 99, 99, 99]], np.int32)
    tensor = rig.tensor(links, written=True)
    fetch = Evaluate("here", I32, C), Fetch("next", I32, tensor, "here", "yes", "zero", True)
    run(rig, (1, 4), *fetch, Compute("after", I32, "add", ("next", "one")), Deposit("after", tensor, "next", "yes"))
    assert links.tolist() == [[1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("offset", "where"), [(-1, "outside its 40 elements"), (40, "outside its 40 elements"), (17, "in a gap")]
)
def test_a_stray_deposit_is_the_kernels_error(offset, where):
    rig, target = Rig(), np.zeros((4, 10), np.int32)
    tensor = rig.tensor(target, written=True, argument=Tensor((4, 7), np.int32, (10, 1)))
    offsets = rig.feed(np.array([[3, 1000, offset, 2000]], np.int32))
    masked = Evaluate("column", I32, C), Compute("mask", BOOL, "ne", ("column", "one"))
    with pytest.raises(
        KernelError, match=f"kernel.py:12: error: .* offset {offset} of `t0`, which is {where}"
    ) as error:
        run(rig, (1, 4), Get("offset", I32, offsets, R, C), *masked, Deposit("one", tensor, "offset", "mask"))
    assert error.value.hint and not target.any()


@pytest.mark.parametrize("shape", [(1, 100), (9, 20), (50, 1)])
def test_scans_run_along_each_row_in_order(shape):
    rig, decay, x = Rig(), normal(*shape, seed=1), normal(*shape)
    sums, states = np.zeros((2, *shape), np.float32)
    recurrence = (
        Compute("both", F32, "mul", ("d0", "d1")),
        Compute("kept", F32, "mul", ("x0", "d1")),
        Compute("next", F32, "add", ("kept", "x1")),
    )
    run(
        rig,
        shape,
        Get("d", F32, rig.feed(decay), R, C),
        Get("x", F32, rig.feed(x), R, C),
        Accumulate(("sum",), (F32,), ("x",), ("a",), ("b",), (Compute("c", F32, "add", ("a", "b")),), ("c",)),
        Accumulate(("_", "state"), (F32, F32), ("d", "x"), ("d0", "x0"), ("d1", "x1"), recurrence, ("both", "next")),
        Put("sum", rig.drain(sums), R, C),
        Put("state", rig.drain(states), R, C),
    )
    np.testing.assert_array_equal(sums, x.cumsum(axis=1))
    for column in range(1, shape[1]):
        x[:, column] += x[:, column - 1] * decay[:, column]
    np.testing.assert_array_equal(states, x)
