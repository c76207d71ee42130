"""Turns each group of nodes into one term over buffers, with what is constant worked out and laid out beforehand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from tilewright.graph.buffers import Buffer
from tilewright.graph.folding import contents_of, tabulate
from tilewright.graph.fusion import Group
from tilewright.graph.inlining import Inliner
from tilewright.graph.layouts import Orientation
from tilewright.graph.margins import cover_margins
from tilewright.graph.masks import with_limit_as_choice, without_implied_tests
from tilewright.graph.nodes import Node
from tilewright.graph.terms import Const, Placed, Read, Term, const, is_dot, rewrite, select, volume
from tilewright.ir.index import Expr

_SMALL_TABLE = 1 << 12


@dataclass(frozen=True)
class Assignment:
    """`target = value`, at every point of the target's axes."""

    target: Read
    value: Term
    orientation: Orientation


def assign(group: Group, inliner: Inliner, buffers: dict[Node, Buffer], tile: int, old: Node | None) -> Assignment:
    """Adds to `buffers` the group's result, and the inputs that it is the first to read.

    `old` is an input whose place the result takes in the next run.
    """
    root = group.root
    while True:
        indices = inliner.fresh(root.shape)
        term = _expand(group, indices, inliner, buffers)
        tables = _tables(term)
        outline = rewrite(term, replaced={table: _stand_in(table) for table in tables})
        if not (inliner.split_divisions(outline) or inliner.split_seams(outline, tile)):
            break
    orientation = Orientation(outline, indices, tile)
    term = rewrite(term, replaced={table: _tabulated(table, orientation, tile) for table in tables})

    def laid_out(part: Term) -> Term:
        if not (isinstance(part, Read) and isinstance(node := part.source, Node)):
            return with_limit_as_choice(without_implied_tests(part))
        if node not in buffers:
            buffers[node] = Buffer(node.shape, node.dtype, orientation.of_input(part), tile)
            buffers[node].contents = buffers[node].pack(contents_of(node)) if node.is_constant else None
        buffers[node].is_gathered |= bool(part.parts)
        return buffers[node].load(part.indices, part.other)

    term, (pieces, is_flat) = rewrite(term, visit=laid_out), orientation.of_result(indices, group.overrun)
    result = Buffer(root.shape, root.dtype, pieces, tile, is_flat=is_flat)
    if old and isinstance(term, Placed):
        result = buffers[old] = Buffer(root.shape, root.dtype, orientation.of_patched(root.shape, term.dim), tile)
        indices[term.dim], term = term.place, term.value
    elif old:
        result = replace(buffers.setdefault(old, result))
    buffers[root] = result
    target, value = cover_margins(result.at(indices), term.to(result.dtype))
    return Assignment(target, value, Orientation(value, target.indices, tile))


def _expand(group: Group, indices: list[Expr], inliner: Inliner, buffers: Mapping[Node, Buffer]) -> Term:
    members = set(group.nodes)

    @cache
    def read(term: Read) -> Term:
        node = term.source
        assert isinstance(node, Node)
        if node in members or (node.is_constant and node.formula and node.formula.is_view):
            if inliner.formula(node).is_view:
                seen = select(term.inside, inliner.element(node, term.indices), term.other)
                if isinstance(seen, Read):  # It overruns its source just where it overruns the view.
                    return read(seen)
            return select(term.inside, inliner.element(node, term.indices, read), term.other)
        return buffers[node].load(term.indices, term.other) if node in buffers and not node.is_constant else term

    return inliner.element(group.root, indices, read)


def _tables(root: Term) -> list[Term]:
    """The largest constant parts that are cheaper to look up than to compute."""

    @cache
    def is_constant(term: Term) -> bool:
        is_given = not isinstance(term, Read) or (isinstance(term.source, Node) and term.source.is_constant)
        return is_given and all(map(is_constant, term.parts))

    found: dict[Term, None] = {}

    @cache
    def visit(term: Term, is_factor: bool) -> None:
        if is_constant(term) and not isinstance(term, Const | Placed):
            sizes = [volume(part.free) for part in term.walk() if isinstance(part, Read)]
            if is_factor or not term.free or (sizes and volume(term.free) <= max(*sizes, _SMALL_TABLE)):
                found[term] = None
                return
        for part in term.parts:
            visit(part, is_dot(term))

    visit(root, False)
    return list(found)


def _stand_in(table: Term) -> Term:
    """A table can lie in any order, so it has no say in how the kernel is oriented."""
    axes = sorted(table.free)
    return Node(tuple(axis.extent for axis in axes), table.dtype)[[axis.index for axis in axes]]


def _tabulated(table: Term, orientation: Orientation, tile: int) -> Term:
    axes = orientation.ordered(table.free)
    values = tabulate(table, axes)
    if not axes:
        return const(values.item(), table.dtype)
    buffer = Buffer(values.shape, table.dtype, orientation.of_table(axes), tile)
    buffer.contents = buffer.pack(values)
    return buffer.load([axis.index for axis in axes])
