"""What the accesses of a pipeline ask of one another: an order where they share elements, and turns at a bank."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from tilewright.cgra.graph import Clash, Edge
from tilewright.cgra.loops.dependences import Meeting, Site
from tilewright.cgra.loops.linear import linear
from tilewright.cgra.loops.nest import Access, Buffer, Loop, Pipeline
from tilewright.machine.fabric import Fabric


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
    counter, regular = pipeline.levels[-1].counter, {node: each for node, each in nodes.items() if not each.rare}
    for (first, a), (second, b) in combinations(regular.items(), 2):
        if not (isinstance(a.space, Buffer) and isinstance(b.space, Buffer) and a.space.banks == b.space.banks):
            continue
        form, size = linear(a.offset), a.space.dtype.numpy.itemsize
        gap, turn = form - linear(b.offset), a.space.banks.count * fabric.word_bytes
        if a.space.banks.count == 1:
            yield Clash(first, second, frozenset(range(64)))
        elif a.space is b.space and not gap.terms:
            # Elements less than a word apart, modulo the banks, are in one bank at least some of the time.
            apart = [(gap.constant - lag * form.terms.get(counter, 0)) * size % turn for lag in range(64)]
            yield Clash(
                first, second, frozenset(lag for lag, n in enumerate(apart) if min(n, turn - n) < fabric.word_bytes)
            )
