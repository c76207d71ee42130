"""Decides which nodes are stored, each by a kernel of its own. Every other node is computed where it is read.

Going from the outputs to the inputs, a node joins the kernel that reads it if that computes none of its elements
twice. So a product takes its epilogue, a normalisation its sums, and attention its scores.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from tilewright.graph.inlining import Inliner
from tilewright.graph.nodes import Node, ancestors
from tilewright.graph.terms import RANGES, Apply, Datum, Read, Reduce, Term, axes_in, is_dot, volume
from tilewright.ir.index import Expr

# A kernel's code and its queues must fit a core.
_MOST_OPERATIONS, _MOST_READS, _MOST_PRODUCTS = 48, 14, 2


class _Under(IntEnum):
    ATTENTION = -1
    """The scores, which a core holds for whole rows."""
    NOTHING = 0
    SUM = 1
    PRODUCT = 2
    """Many cores read each operand of a matrix product, and each would compute it again."""


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. It stores the first."""

    nodes: list[Node] = field(default_factory=list)
    free: set[Node] = field(default_factory=set)
    """Those of them that cost next to nothing."""
    overrun: set[int] = field(default_factory=set)
    """The result's dimensions beyond whose ends some reader expects zeros."""
    operations: int = 0
    reads: int = 0
    products: int = 0
    sums: int = 0

    @property
    def root(self) -> Node:
        return self.nodes[0]

    @property
    def workers(self) -> list[Node]:
        """The nodes that do the work, in the model's order."""
        return [node for node in reversed(self.nodes) if node not in self.free] or [self.root]


@dataclass(frozen=True)
class _Use:
    group: Group
    indices: tuple[Expr, ...]
    under: _Under
    other: float = 0


def fuse(outputs: Sequence[Node], inliner: Inliner, across_layers: bool = True) -> list[Group]:
    """The kernels, in an order in which they can run."""
    groups = list[Group]()
    uses: dict[Node, dict[_Use, None]] = defaultdict(dict)

    def is_computed(node: Node) -> bool:
        return bool(node.formula) and not node.is_constant

    def operands(node: Node) -> Sequence[Node]:
        return inliner.formula(node).reads if is_computed(node) else ()

    nodes, epilogues = ancestors(outputs, operands), set[Node]()
    readers = Counter(operand for node in nodes for operand in operands(node))
    for node in filter(is_computed, nodes):
        reductions = inliner.formula(node).reductions
        follows = any(each in epilogues and readers[each] == 1 and each.size == node.size for each in operands(node))
        epilogues.update([node] if any(map(is_dot, reductions)) or (follows and not reductions) else [])
    for node in reversed(nodes):
        own = list(uses.pop(node, ()))
        if not is_computed(node) or not (own or node in outputs):
            continue
        formula = inliner.formula(node)
        may_join = own and (across_layers or node.layer == own[0].group.root.layer)
        if node in outputs or not (formula.is_free or (may_join and _joins(node, own, inliner, node in epilogues))):
            groups.append(Group(overrun={dim for use in own if not use.other for dim in _overrun(node, use)}))
            own = [_Use(groups[-1], tuple(inliner.fresh(node.shape)), _Under.NOTHING)]
        for group in dict.fromkeys(use.group for use in own):
            group.nodes.append(node)
            group.free.update([node] * formula.is_free)
            group.operations += sum(isinstance(term, Apply) for term in formula.term.walk())
            group.reads += max(len(formula.reads) - 1, 0)
            group.products += sum(map(is_dot, formula.reductions))
            group.sums += bool(formula.reductions) and not any(map(is_dot, formula.reductions))
        for use in own:
            for read, under in _reads(inliner.element(node, use.indices), use.under):
                if isinstance(read.source, Node) and read.source in formula.reads:
                    under = _Under.ATTENTION if inliner.tiled and read.source is node.absorbs else under
                    uses[read.source][_Use(use.group, read.indices, under, read.other)] = None
    return groups[::-1]


def _overrun(node: Node, use: _Use) -> Iterator[int]:
    for dim, (low, high) in enumerate(index.range(RANGES) for index in use.indices):
        if low < 0 or high >= node.shape[dim]:
            yield dim


def _reads(root: Term, outer: _Under) -> Iterator[tuple[Read, _Under]]:
    pending, seen = [(root, outer)], set()
    while pending:
        if (item := pending.pop()) not in seen:
            seen.add(item)
            term, under = item
            if isinstance(term, Read):
                yield term, under
            if isinstance(term, Reduce):
                under = max(under, _Under.PRODUCT if is_dot(term) else _Under.SUM)
            pending += [(part, under) for part in term.parts]


def _joins(node: Node, uses: Sequence[_Use], inliner: Inliner, is_epilogue: bool) -> bool:
    """`is_epilogue` tells that the node is a matrix product, or could be computed as part of one."""
    group, indices, under = uses[0].group, uses[0].indices, max(use.under for use in uses)
    formula, points = inliner.formula(node), volume(axes_in(indices))
    if any((use.group, use.indices) != (group, indices) for use in uses) or under is _Under.PRODUCT:
        return False
    # Half of a concatenation is read at twice as many points as it has.
    most = node.size * (1 if is_epilogue or formula.reductions or under is _Under.SUM else 2)
    if points > most or any(isinstance(each, Datum) for index in indices for each in index.variables):
        return False
    if group.operations > _MOST_OPERATIONS or group.reads + len(formula.reads) > _MOST_READS:
        return False
    is_repeated = under is _Under.SUM or (under is _Under.NOTHING and points < group.root.size)
    if is_epilogue:
        has_room = not group.products or group.products + max(sum(map(is_dot, formula.reductions)), 1) <= _MOST_PRODUCTS
        return not is_repeated and not group.sums and has_room
    if formula.reductions:
        return not group.products and (inliner.tiled or not is_repeated)
    # A gather is scalar code, which is best spread over every core.
    is_gather = any(isinstance(term, Read) and term.parts for term in formula.term.walk())
    return not (is_repeated and (is_gather or not inliner.tiled))
