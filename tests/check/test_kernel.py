"""Footprints, against listing every one of their points."""

import itertools
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.diagnostics import KernelError, Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call
from tilewright.ir.launch import Memory, View
from tilewright.mesh.check import check_kernel, first_outside, points
from tilewright.mesh.check.points import Points
from tilewright.mesh.check.runs import Keys
from tilewright.mesh.footprint import Footprint

I, J, K, N = map(Expr.of, "ijkn")  # noqa: E741
LINE = Location("kernel.py", 7)
QUICK = settings(max_examples=300, deadline=None, derandomize=True, database=None)


def memory(shape, strides):
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    view = View("out", -sum(min(reach, 0) for reach in reaches), shape, strides)
    return Memory("out", DType.F32, sum(map(abs, reaches)) + 1, (view,), True)


def elements(view):
    places = itertools.product(*map(range, view.shape))
    return {view.start + sum(i * stride for i, stride in zip(place, view.strides, strict=True)) for place in places}


def listed(footprint, scalars):
    places = itertools.product(*map(range, footprint.extents.values()))
    every = (dict(zip(footprint.extents, place, strict=True)) | scalars for place in places)
    return Counter(int(footprint.offset.evaluate(v)) for v in every if all(g.evaluate(v) < 0 for g in footprint.guards))


@st.composite
def sums(draw, coefficients, constants):
    atoms = [I, J, K, N, call("rem", I * 3 + J, 4), call("div", K + N, 2), call("min", J, 2)]
    terms = draw(st.lists(st.tuples(st.sampled_from(atoms[:3] * 3 + atoms), coefficients), max_size=3))
    return sum((atom * coefficient for atom, coefficient in terms), Expr(draw(constants)))


@st.composite
def footprints(draw):
    strides = draw(st.tuples(st.sampled_from([6, 8, 13, -8]), st.sampled_from([1, 2, -1, 0])))
    offset = draw(sums(st.sampled_from([*strides, 1, -1, 3]), st.integers(0, 12)))
    guards = draw(st.lists(sums(st.integers(-2, 3), st.integers(-8, 2)), max_size=2))
    extents = {name: draw(st.integers(1, 5)) for name in "ijk"}
    return Footprint(memory((6, draw(st.integers(1, 6))), strides), extents, offset, tuple(guards), LINE)


@QUICK
@given(footprints(), st.integers(0, 3))
def test_a_store_is_refused_exactly_when_it_misses_the_view(store, n):
    offsets, inside = listed(store, {"n": n}), range(store.memory.size)
    outside = {offset for offset in offsets if offset not in inside}
    assert first_outside(store, {"n": n}) in (outside or {None})
    if wrong := set(offsets) - elements(store.memory.views[0]):
        with pytest.raises(KernelError) as caught:
            check_kernel([store], {"n": n})
        assert int(re.search(r"offset (-?\d+)", caught.value.notes[0])[1]) in wrong
    else:
        check_kernel([store], {"n": n})


@QUICK
@given(footprints(), st.integers(1, 3), st.integers(1, 2), st.sampled_from([2, 1000]))
def test_runs_hold_the_elements_touched_so_many_times(store, stride, times, chunk):
    keys, found = Keys(store.memory.size, stride), set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(points, "_CHUNK", chunk)
        if resolved := Points.of(store, {"n": 1}):
            runs = resolved.runs(keys, times)
            found = {keys.offset(key) for pair in zip(runs.begin, runs.end, strict=True) for key in range(*pair)}
    counts = listed(store, {"n": 1})
    assert found == {offset for offset in range(store.memory.size) if counts[offset] >= times}


def test_a_store_past_the_end_names_its_line_and_tensor():
    store = Footprint(memory((1000,), (1,)), {"i": 8, "j": 128}, I * 128 + J, (), LINE)
    with pytest.raises(KernelError) as caught:
        check_kernel([store], {})
    assert str(caught.value).splitlines() == [
        "kernel.py:7: error: this store reaches outside `out` of shape (1000,)",
        "note: it writes offset 1,023, and the tensor's memory has 1,000 elements",
        "hint: add a mask that keeps the store inside the tensor, or check the grid and the strides",
    ]


def test_a_store_into_a_gap_names_the_strides():
    store = Footprint(memory((4, 3), (8, 1)), {"i": 3, "j": 4}, I * 8 + J, (), LINE)
    with pytest.raises(KernelError, match=r"between the elements of `out`.*\n.*offset 3, .* strides \(8, 1\)"):
        check_kernel([store], {})


def test_a_box_is_judged_without_listing_it(monkeypatch):
    monkeypatch.delattr(Points, "segments")
    side = 1 << 20
    view, extents = memory((side, side), (2 * side, 1)), dict.fromkeys("ijk", side + 7)
    check_kernel([Footprint(view, extents, I * 2 * side + J, (I - side, J - N), LINE)], {"n": side})
    assert first_outside(Footprint(view, extents, I * 2 * side + J, (I - side,), LINE), {}) == view.size + 6


def test_offsets_read_from_memory_are_left_to_the_run():
    assert first_outside(Footprint(memory((4,), (1,)), {"i": 99}, None, (), LINE), {}) is None
