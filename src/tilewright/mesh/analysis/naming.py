"""Gives a nest's axes the short names that plans use."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest
from tilewright.mesh.analysis.simplify import simplify
from tilewright.mesh.analysis.vectorize import size_of


def _numbered(letter: str) -> Iterator[str]:
    return itertools.chain([letter], (f"{letter}{number}" for number in itertools.count(2)))


def _outermost_first(access: n.Access, nest: Nest) -> list[str]:
    return sorted(
        (axis for axis in nest.axes if axis in access.free), key=lambda axis: -access.offset.coefficient(axis)
    )


def name_axes(nest: Nest, vector: Collection[str]) -> tuple[Nest, dict[str, str]]:
    """`m`, `n` and `k` for the first dot; `i`, `j`, `i2`... for other vector axes; `b` for scalar axes; `t` for loops.

    Returns the new names too, by the old, in the order of the new nest's extents.
    """
    names: dict[str, str] = {}
    for dot in nest.all(n.Dot)[:1]:
        for letter, axes in zip("kmn", (dot.over, dot.lhs.free, dot.rhs.free), strict=True):
            names |= {axis: letter for axis in axes if axis in vector and axis not in names}
    tiles = itertools.chain.from_iterable(zip(_numbered("i"), _numbered("j"), strict=True))
    scalars, loops = _numbered("b"), _numbered("t")
    accesses = sorted(nest.all(n.Access), key=lambda access: (-size_of(nest, access), isinstance(access, n.Load)))
    used = [axis for access in accesses for axis in _outermost_first(access, nest)]
    for axis in (*used, *nest.axes):
        if axis not in names:
            names[axis] = next(tiles if axis in vector else scalars)
    names |= {counter: next(loops) for counter in nest.extents if counter in nest.counters}
    order = sorted(names, key=lambda axis: (axis in vector, "bmnijkt".index(names[axis][0]), names[axis]))
    extents = {names[axis]: nest.extents[axis] for axis in order}
    lanes, frozen = (frozenset(names[axis] for axis in axes if axis in names) for axes in (nest.lanes, nest.frozen))
    nest = simplify(replace(nest, extents={**nest.extents, **extents}, lanes=lanes, frozen=frozen), renamed=names)
    return replace(nest, extents=extents), {axis: names[axis] for axis in order}
