"""Finds the nest of loops in a function's control flow, and what each block needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tilewright.frontends.c.code import BOOL, EXIT, INT, BasicBlock, Edge, Function, Instruction, Operand


@dataclass
class Scope:
    """A function's or a loop's body. With each inner loop taken as one node, named by its header, it has no cycle."""

    header: str
    blocks: list[str]
    loops: dict[str, Scope] = field(default_factory=dict)
    dominated: dict[str, list[str]] = field(default_factory=dict)
    """The nodes that each node immediately dominates, in topological order."""
    entered_once: set[str] = field(default_factory=set)


@dataclass
class Flow:
    function: Function
    top: Scope
    live: dict[str, list[str]]
    """The variables that are read at or after the start of each block, once the moves into it are done."""

    @staticmethod
    def of(function: Function) -> Flow:
        """This adds blocks to the function where a loop has several entries."""
        entry = next(iter(function.blocks))
        reached = _postorder(entry, lambda name: (t for t in _targets(function, name) if t != EXIT), set())
        function.blocks = {name: function.blocks[name] for name in reversed(reached)}
        top = _scope(function, entry, list(function.blocks))
        return Flow(function, top, _liveness(function))

    def assigned(self, scope: Scope) -> set[str]:
        blocks = [self.function.blocks[name] for name in scope.blocks]
        moved = {name for block in blocks for edge in block.edges for name in edge.moves}
        return moved | {each.result for block in blocks for each in block.instructions if each.result}

    def exits(self, scope: Scope) -> list[tuple[str, Edge]]:
        edges = ((name, edge) for name in scope.blocks for edge in self.function.blocks[name].edges)
        return [(name, edge) for name, edge in edges if edge.target not in scope.blocks]


def _targets(function: Function, name: str) -> list[str]:
    return [edge.target for edge in function.blocks[name].edges]


def _postorder(start: str, successors: Callable[[str], Iterable[str]], seen: set[str]) -> list[str]:
    if start in seen:
        return []
    seen.add(start)
    order, stack = [], [(start, iter(successors(start)))]
    while stack:
        node, rest = stack[-1]
        if (following := next((each for each in rest if each not in seen), None)) is None:
            order.append(node)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(successors(following))))
    return order


def _components(function: Function, header: str, blocks: list[str]) -> list[list[str]]:
    """Kosaraju's strongly connected components, in topological order, ignoring the edges back to the header."""
    inside = set(blocks) - {header}
    forward = {name: [target for target in _targets(function, name) if target in inside] for name in blocks}
    backward: dict[str, list[str]] = {name: [] for name in blocks}
    for name, targets in forward.items():
        for target in targets:
            backward[target].append(name)
    seen: set[str] = set()
    order = reversed(_postorder(header, forward.__getitem__, set()))
    return [component for name in order if (component := _postorder(name, backward.__getitem__, seen))]


def _scope(function: Function, header: str, blocks: list[str]) -> Scope:
    scope = Scope(header, blocks)
    nodes: dict[str, list[str]] = {}
    for members in _components(function, header, blocks):
        first = members[0]
        if len(members) > 1 or (first != header and first in _targets(function, first)):
            first = _single_entry(function, members)
            scope.loops[first] = _scope(function, first, members)
        nodes[first] = members
    scope.blocks = [name for members in nodes.values() for name in members]
    blocks[:] = scope.blocks
    rank = {node: place for place, node in enumerate(nodes)}
    dominator: dict[str, str] = {}
    entries: Counter[str] = Counter()
    for node, members in nodes.items():
        scope.dominated[node] = []
        if node != header:
            scope.dominated[dominator[node]].append(node)
        for target in (t for name in members for t in _targets(function, name) if rank.get(t, -1) > rank[node]):
            entries[target] += 1
            common = {node, dominator.get(target, node)}
            while len(common) > 1:
                later = max(common, key=rank.__getitem__)
                common = common - {later} | {dominator[later]}
            dominator[target] = common.pop()
    scope.entered_once = {node for node, count in entries.items() if count == 1}
    return scope


def _single_entry(function: Function, members: list[str]) -> str:
    """The header of a loop. One that `goto` enters in several places gets a new header, which dispatches to them."""
    outside = (name for name in function.blocks if name not in members)
    entries = list(dict.fromkeys(t for name in outside for t in _targets(function, name) if t in members))
    if len(entries) == 1:
        return entries[0]
    choice, location = f"%<entry {len(function.blocks)}>", function.blocks[entries[0]].location
    tests = [f"{choice}{index}" for index in range(len(entries) - 1)]
    for edge in (edge for block in function.blocks.values() for edge in block.edges if edge.target in entries):
        edge.target, edge.moves = tests[0], edge.moves | {choice: Operand(INT, number=entries.index(edge.target))}
    function.types[choice] = INT
    for index, (test, otherwise) in enumerate(zip(tests, [*tests[1:], entries[-1]], strict=True)):
        function.types[test] = BOOL
        compare = Instruction("icmp", test, BOOL, [Operand(INT, choice), Operand(INT, number=index)], location, "eq")
        function.blocks[test] = BasicBlock(
            location, [compare], Operand(BOOL, test), [Edge(entries[index]), Edge(otherwise)]
        )
    members += tests
    return tests[0]


def _liveness(function: Function) -> dict[str, list[str]]:
    live: dict[str, set[str | None]] = {name: set() for name in (*function.blocks, EXIT)}
    changed = True
    while changed:
        changed = False
        for name, block in reversed(function.blocks.items()):
            needed = {block.condition.name} if block.condition else set()
            for edge in block.edges:
                needed |= {edge.moves[each].name if each in edge.moves else each for each in live[edge.target]}
            for instruction in reversed(block.instructions):
                needed.discard(instruction.result)
                needed.update(operand.name for operand in instruction.operands)
            changed |= needed != live[name]
            live[name] = needed
    order = {name: place for place, name in enumerate(function.types)}
    return {block: sorted((n for n in names if n in order), key=order.__getitem__) for block, names in live.items()}
