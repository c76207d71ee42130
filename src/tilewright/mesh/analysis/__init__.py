"""Analysis: from a launch to a nest of values over the fewest, longest axes that the kernel's meaning allows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.launch import Launch
from tilewright.ir.tle.dialect import MeetOp
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis import ordering
from tilewright.mesh.analysis.atomics import scattering_axes
from tilewright.mesh.analysis.axes import identify_axes, merge_axes, split_divisions
from tilewright.mesh.analysis.lift import MAX_VARIABLES, Lifter, Reading
from tilewright.mesh.analysis.naming import name_axes
from tilewright.mesh.analysis.nest import Nest
from tilewright.mesh.analysis.peeling import peel
from tilewright.mesh.analysis.products import find_products
from tilewright.mesh.analysis.ragged import Limit, find_limits, flatten_ragged, is_endless
from tilewright.mesh.analysis.simplify import expand_degenerate, merge_defines, settle_carried, simplify, sum_loops
from tilewright.mesh.analysis.softmax import flatten_softmax, scale_queries, share_scales
from tilewright.mesh.analysis.space import recover_space
from tilewright.mesh.analysis.steps import join_steps
from tilewright.mesh.analysis.tails import drop_hidden_padding, fill_tiles, shrink_axes
from tilewright.mesh.analysis.vectorize import Choice, choose_vector_axes, parallel_axes, whole_axes
from tilewright.mesh.analysis.words import split_words

_MOST_PEELS = 48
"""Each adds scalar code, and a core has no room for that of so many."""


@dataclass(frozen=True)
class Analysis:
    nest: Nest
    vector: tuple[str, ...]
    parallel: tuple[str, ...]
    whole: frozenset[str]
    online: bool | None
    """None unless the kernel has an online softmax or a ragged loop to flatten, and then whether that stayed."""
    limits: Mapping[str, Limit]


def analyse(
    launch: Launch, online: bool = False, ragged: bool = True, products: bool = False, local: bool = True
) -> Analysis:
    """Without `ragged`, a loop whose trips vary stays a loop, and no axis has a limit. With `products`, a sum of
    products may go to the matrix unit although the kernel does not call it a dot, and queries may be rounded.
    Without `local`, accesses to local buffers shape the axes no more than any others do."""
    reading = Reading(flat_softmax=not online, flat_ragged=ragged and not online)
    reading = replace(reading, local=launch.kernel.scratch if local else frozenset())
    if any(isinstance(op, MeetOp) for op in launch.kernel.op.walk()):
        # Programs that meet are not independent, so each keeps its own blocks and the order of its effects.
        written = frozenset(memory.name for memory in launch.memories if memory.written)
        reading = replace(reading, parallel_loops=False, sum_atomics=False, tangled=written, meets=True)
    choice = _vectorize(launch, reading)
    if choice.nest.all(n.Define) and not any(map(choice.nest.is_open, choice.nest.axes)):
        with suppress(UnsupportedError):
            other = _vectorize(launch, replace(reading, scalar_addresses=False))
            choice = other if other.cost < choice.cost else choice
    if products and (found := find_products(choice.nest)) is not choice.nest:
        with suppress(UnsupportedError):
            choice = min(choice, choose_vector_axes(found), key=lambda each: each.cost)
    nest = share_scales(scale_queries(choice.nest, rounds=products))
    for axis in choice.vector:
        if axis in nest.bound:
            nest = fill_tiles(nest, axis)
    nest, names = name_axes(nest, choice.vector)

    def renamed(axes: Collection[str]) -> tuple[str, ...]:
        return tuple(new for old, new in names.items() if old in axes and new in nest.axes)

    # These depend on which store is the largest, so they come from the nest as it was before it was padded.
    parallel, whole = renamed(parallel_axes(choice.nest)), frozenset(renamed(whole_axes(choice.nest)))
    vector = renamed(choice.vector)
    limits = find_limits(nest, sorted({*vector} - whole - {*parallel}), vector) if reading.flat_ragged else {}
    if reading.flat_ragged and nest.is_flattened and is_endless(nest, limits):
        return analyse(launch, online, False, products, local)
    nest = drop_hidden_padding(nest, vector)
    return Analysis(nest, vector, parallel, whole, online or (False if nest.is_flattened or limits else None), limits)


def _vectorize(launch: Launch, reading: Reading) -> Choice:
    """Read the kernel hopefully, and then more carefully for as long as a hope turns out to be unfounded."""
    lifter = Lifter(launch, reading)
    nest = join_steps(sum_loops(simplify(settle_carried(lifter.lift()))), reading.local)
    nest = flatten_softmax(nest) if reading.flat_softmax else nest
    nest = lifted = flatten_ragged(nest) if reading.flat_ragged else nest
    trips = lifter.unordered & set(nest.extents)
    if reading.sum_atomics:
        nest = ordering.sum_atomics(nest)
    if trips and ordering.reorders_atomics(nest, trips):
        return _vectorize(launch, replace(reading, parallel_loops=False))
    tangled = reading.tangled | ordering.overlapping_memories(nest, trips)
    nest = _normalize(ordering.freeze_lanes(nest, tangled))
    tangled |= ordering.revisited_memories(nest, lifter.repeating)
    atomics = {store.memory.name for store in lifted.all(n.Store) if store.primitive}
    if reading.sum_atomics and tangled & atomics:
        return _vectorize(launch, replace(reading, sum_atomics=False))
    if trips and tangled:
        return _vectorize(launch, replace(reading, parallel_loops=False))
    if not tangled <= reading.tangled:
        return _vectorize(launch, replace(reading, tangled=frozenset(tangled)))
    try:
        nest = merge_defines(split_words(nest))
        return choose_vector_axes(nest, scattering_axes(nest, reading.local) - whole_axes(nest))
    except UnsupportedError as refusal:
        if reading.flat_ragged and nest.is_flattened:
            return _vectorize(launch, replace(reading, flat_ragged=False))
        if trips:
            return _vectorize(launch, replace(reading, parallel_loops=False))
        if reading.sum_atomics and atomics and whole_axes(nest) - nest.lanes:
            return _vectorize(launch, replace(reading, sum_atomics=False))
        return _peeled(nest, refusal)


def _peeled(nest: Nest, refusal: UnsupportedError) -> Choice:
    for _ in range(_MOST_PEELS):
        if (simpler := peel(nest)) is None or len(simpler.axes) + len(simpler.counters) > MAX_VARIABLES:
            break
        with suppress(UnsupportedError):
            return choose_vector_axes(nest := simpler)
    raise refusal


def _normalize(nest: Nest) -> Nest:
    nest = expand_degenerate(nest)
    while True:
        before = nest
        for step in (merge_axes, shrink_axes, recover_space):
            nest = step(nest)
        if nest is before and (nest := split_divisions(nest)) is before:
            return settle_carried(expand_degenerate(identify_axes(nest)))
