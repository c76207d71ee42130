"""The forms that some loops can be given before any is scheduled, the bands in each, and the code for a choice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.cgra.features import Feature, Features
from tilewright.cgra.loops.nest import Aim, Body, Loop, Statement, statements
from tilewright.cgra.loops.promote import promote
from tilewright.cgra.loops.values import Value
from tilewright.cgra.transform.band import Band, Schedule, chain_of, mean_trips
from tilewright.cgra.transform.distribute import distribute
from tilewright.cgra.transform.fuse import fuse
from tilewright.cgra.transform.unroll import rebalanced


def structures_of(body: Body, features: Features) -> Iterator[Body]:
    """As written, fused, and distributed."""

    def loops(block: Body) -> int:
        return sum(isinstance(each, Loop) for each in statements(block))

    yield body
    if Feature.FUSION in features and loops(fused := fuse(body)) < loops(body):
        yield fused
    if Feature.DISTRIBUTION in features:
        ways = [(distribute(each) if isinstance(each, Loop) else []) or [(each,)] for each in body]
        for way in range(max(map(len, ways), default=0)):
            apart = tuple(each for some in ways for each in some[min(way, len(some) - 1)])
            if loops(apart) > loops(body):
                yield apart


def parts_of(body: Body) -> list[Body]:
    """Each outermost loop, with the accesses that follow it."""
    parts: list[list[Statement]] = [[]]
    for each in body:
        parts += [[]] * (isinstance(each, Loop) and any(isinstance(other, Loop) for other in parts[-1]))
        parts[-1].append(each)
    return list(map(tuple, parts))


def bands_in(
    body: Sequence[Statement], known: Mapping[Value, Value], around: tuple[Loop, ...] = ()
) -> Iterator[tuple[Band, list[float]]]:
    """The longest whose trips do not depend on data, each with the mean trips of the loops around it and its own."""
    for loop in (each for each in body if isinstance(each, Loop)):
        if (chain := chain_of(loop)) and (means := mean_trips((*around, *chain), known)):
            yield Band(chain, around), means
        else:
            yield from bands_in(loop.body, known, (*around, loop))


def transformed(body: Body, choices: Mapping[Band, tuple[Schedule, Aim]], kept: Iterable[Value]) -> Body:
    """Promotion comes last, since it would leave no nest perfect."""
    roots: dict[Statement, Band] = {band.loops[0]: band for band in choices}

    def visit(block: Body) -> Body:
        done: list[Statement] = []
        for each in block:
            if band := roots.get(each):
                done += band.apply(*choices[band])
            else:
                done.append(replace(each, body=visit(each.body)) if isinstance(each, Loop) else each)
        return tuple(done)

    return rebalanced(promote(visit(body), kept))
