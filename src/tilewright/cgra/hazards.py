"""What the accesses of a pipeline ask of one another: an order where they share elements, and turns at a bank."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from tilewright.cgra.graph import LAGS, Clash, Edge
from tilewright.cgra.loops.dependences import Meeting, Site
from tilewright.cgra.loops.linear import linear
from tilewright.cgra.loops.nest import Access, Buffer, Loop, Pipeline
from tilewright.machine.fabric import Fabric

_ALWAYS = frozenset(range(LAGS))


def memory_order(
    pipeline: Pipeline, around: Sequence[Loop], nodes: Mapping[int, Access], fabric: Fabric
) -> Iterator[Edge]:
    loops = (*around, *pipeline.levels)
    for (above, a), (below, b) in combinations(nodes.items(), 2):
        if a.space is b.space and (a.stores or b.stores):
            for source, target, least in ((above, below, 0), (below, above, 1)):
                meeting = Meeting(Site(nodes[source], loops), Site(nodes[target], loops), pipeline.defined)
                if (distance := meeting.least_distance(least, fabric.sequencer.stages)) is not None:
                    yield Edge(source, target, distance, order=True)


def may_overlap(pipeline: Pipeline, around: Sequence[Loop]) -> bool:
    """Whether the runs of a pipeline in the trips of the loop around it are independent in memory."""
    found = [Site(access, (*around, *pipeline.levels)) for access in pipeline.body]
    return pipeline.levels[-1].trips is not None and not any(
        a.access.stores
        and a.access.space is b.access.space
        and a is not b
        and Meeting(a, b, around[-1].defined).happens_across()
        for a, b in product(found, found)
    )


def bank_clashes(pipeline: Pipeline, nodes: Mapping[int, Access], fabric: Fabric) -> Iterator[Clash]:
    """The conflicts that can be foreseen, which the mapper must avoid. The banks' arbiters stall for any others."""
    loop, regular = pipeline.levels[-1], {node: each for node, each in nodes.items() if not each.rare}
    buffers = {node: each.space for node, each in regular.items() if isinstance(each.space, Buffer)}
    for (first, a), (second, b) in combinations(buffers.items(), 2):
        if not a.banks.meets(b.banks):
            continue
        form, size = linear(regular[first].offset), a.dtype.numpy.itemsize
        gap, turn = form - linear(regular[second].offset), a.banks.count * fabric.word_bytes
        alike = a.banks == b.banks and size == b.dtype.numpy.itemsize
        in_step = all(factor * size % turn == 0 for factor in gap.terms.values())
        if a.banks == b.banks and a.banks.count == 1:
            yield Clash(first, second, _ALWAYS)
        elif (alike and in_step) if loop.aim else (a is b and not gap.terms):
            # Elements less than a word apart, modulo the banks, are in one bank at least some of the time.
            distance, step = gap.constant + a.origin - b.origin, form.terms.get(loop.counter, 0)
            apart = [(distance - lag * step) * size % turn for lag in _ALWAYS]
            lags = (lag for lag, n in zip(_ALWAYS, apart, strict=True) if min(n, turn - n) < fabric.word_bytes)
            yield Clash(first, second, frozenset(lags))
        elif (
            loop.aim and sum(c.banks.meets(a.banks) or c.banks.meets(b.banks) for c in buffers.values()) <= loop.aim.ii
        ):
            yield Clash(first, second, _ALWAYS)
