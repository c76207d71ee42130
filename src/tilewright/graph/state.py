"""State: an input that each run replaces with one of its outputs, such as a decoder's cache. It stays on the device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from tilewright.graph.nodes import Formula, Node, operands_of


def patches(nodes: Sequence[Node], outputs: Sequence[Node], state: Mapping[Node, Node]) -> dict[Node, Formula]:
    """The outputs that can be made by writing one slice over their inputs, since nothing else needs the old one.

    `state` gives the input that each of some outputs replaces.
    """
    readers = Counter([*outputs, *(operand for node in nodes for operand in operands_of(node))])
    return {
        new: new.patch[1]
        for new, old in state.items()
        if new.patch and new.patch[0] is old and readers[old] == 1 and old not in new.patch[1].reads
    }
