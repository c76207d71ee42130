"""Turns any control flow into `tw.if` and `tw.while`, without copying code.

A node's code holds all the nodes that it dominates, as in Ramsey's "Beyond Relooper". The IR has no jump out of a
region, so a region instead yields which of the later nodes control is bound for, and those nodes are guarded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.frontends.c.access import Pointer, Value
from tilewright.frontends.c.code import POINTER, BasicBlock, Edge, Operand
from tilewright.frontends.c.flow import Flow, Scope
from tilewright.frontends.c.instructions import Translator, Variables, address_as_number
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of


@dataclass
class _Path:
    """Control that is bound for some block, when `taken` holds."""

    taken: SSAValue
    variables: Variables


_Paths = dict[str, _Path]
"""By target. Exactly one is taken."""


class Structurer:
    def __init__(self, flow: Flow, translator: Translator) -> None:
        self.flow, self.translator, self.build = flow, translator, translator.builder
        self.blocks, self.types = flow.function.blocks, flow.function.types

    def run(self, scope: Scope, node: str, variables: Variables) -> _Paths:
        """Emit a node and all that it dominates. Returns the paths that lead out of them."""
        paths: _Paths = {node: _Path(self.build.truth(True), variables)}
        pending = [node]
        while pending:
            node = pending.pop()
            if (path := paths.pop(node, None)) is None:
                continue
            if paths:
                paths = self._guard(scope, node, path, paths)
                continue
            if node in scope.loops:
                paths = self._loop(scope.loops[node], path.variables)
            else:
                paths = self._block(scope, self.blocks[node], path.variables)
            pending += reversed(scope.dominated[node])
        return self._settled(paths)

    def _settled(self, paths: _Paths) -> _Paths:
        if len(paths) > 1:
            return paths
        return {target: _Path(self.build.truth(True), path.variables) for target, path in paths.items()}

    def _guard(self, scope: Scope, node: str, path: _Path, others: _Paths) -> _Paths:
        self.build.location = tw.location_attribute(self.blocks[node].location)
        return self._branch(path.taken, lambda: self.run(scope, node, path.variables), lambda: self._settled(others))

    def _execute(self, block: BasicBlock, variables: Variables) -> tuple[Variables, SSAValue]:
        """The variables after a block's instructions, and whether its first edge is the one to take."""
        variables = dict(variables)
        self.translator.run(block.instructions, variables)
        self.build.location = tw.location_attribute(block.location)
        condition = self.translator.read(block.condition, variables) if block.condition else self.build.truth(True)
        assert isinstance(condition, SSAValue)
        return variables, condition

    def _follow(self, edge: Edge, variables: Variables) -> _Paths:
        moved = {name: self.translator.read(value, variables) for name, value in edge.moves.items()}
        undefined = {name for name, value in edge.moves.items() if value.name is None and value.number is None}
        known = variables | moved
        live = {name: known[name] for name in self.flow.live[edge.target] if name in known and name not in undefined}
        return {edge.target: _Path(self.build.truth(True), live)}

    def _block(self, scope: Scope, block: BasicBlock, variables: Variables) -> _Paths:
        variables, condition = self._execute(block, variables)
        if (known := constant_of(condition)) is not None:
            return self._follow(block.edges[0 if known else 1], variables)

        def arm(edge: Edge) -> _Paths:
            paths = self._follow(edge, variables)
            return (
                self.run(scope, edge.target, paths[edge.target].variables)
                if edge.target in scope.entered_once
                else paths
            )

        return self._branch(condition, lambda: arm(block.edges[0]), lambda: arm(block.edges[1]))

    def split(self, name: str, value: Value | None) -> list[SSAValue]:
        """A variable as the scalars that a region can yield. `join` is the way back."""
        value = value or self.translator.read(Operand(self.types[name]), {})
        if isinstance(value, SSAValue):
            return [value]
        if self.types[name] is not POINTER:
            raise address_as_number(tw.source_location(self.build.location) or self.flow.function.location)
        return self.translator.split(value, self.translator.layout.reach(Operand(POINTER, name)))

    def join(self, name: str, parts: Iterator[SSAValue]) -> Value:
        if self.types[name] is not POINTER:
            return next(parts)
        return self.translator.join(next(parts), next(parts), self.translator.layout.reach(Operand(POINTER, name)))

    def _branch(self, condition: SSAValue, *arms: Callable[[], _Paths]) -> _Paths:
        build, blocks, sides = self.build, [Block(), Block()], []
        if (known := constant_of(condition)) is not None:
            return arms[0 if known else 1]()
        for block, arm in zip(blocks, arms, strict=True):
            with build.inside(block):
                sides.append(arm())
        paths: _Paths = {}
        pairs: list[Sequence[SSAValue]] = []
        merged: dict[str, list[str]] = {}
        for target in dict.fromkeys([*sides[0], *sides[1]]):
            ways = [side.get(target, _Path(build.truth(False), {})) for side in sides]
            pairs.append([way.taken for way in ways])
            paths[target], merged[target] = _Path(condition, {}), []
            for name in dict.fromkeys([*ways[0].variables, *ways[1].variables]):
                values = [way.variables.get(name) for way in ways]
                distinct = list({value for value in values if value is not None})
                if len(distinct) == 1 and all(self._hoist(part, blocks) for part in _parts(distinct[0])):
                    paths[target].variables[name] = distinct[0]
                    continue
                merged[target].append(name)
                columns = []
                for block, value in zip(blocks, values, strict=True):
                    with build.inside(block):
                        columns.append(self.split(name, value))
                pairs += zip(*columns, strict=True)
        results = self._choose(condition, blocks, pairs)
        for target, path in paths.items():
            path.taken = next(results)
            path.variables |= {name: self.join(name, results) for name in merged[target]}
        return self._settled(paths)

    def _hoist(self, value: SSAValue, arms: list[Block]) -> bool:
        """Compute a value ahead of a branch, if it is only arithmetic. Then no selection lengthens its path."""
        needed, pending = set(), [value]
        while pending:
            op = pending.pop().owner
            if isinstance(op, Operation) and op.parent in arms and op not in needed:
                if not isinstance(op, tw.ApplyOp):
                    return False
                needed.add(op)
                pending += op.inputs
        for arm in arms if needed else []:
            self.build.block.add_ops([arm.detach_op(op) for op in list(arm.ops) if op in needed])
        return True

    def _choose(self, condition: SSAValue, arms: list[Block], pairs: list[Sequence[SSAValue]]) -> Iterator[SSAValue]:
        """End a branch, and return the value of each pair that belongs to the arm taken."""
        inner = list(dict.fromkeys(tuple(p) for p in pairs if any(_block_of(value) in arms for value in p)))
        results: dict[tuple[SSAValue, ...], SSAValue] = {}
        if any(arm.first_op for arm in arms):
            for side, arm in enumerate(arms):
                with self.build.inside(arm):
                    self.build.insert(tw.YieldOp([pair[side] for pair in inner]))
            branch = tw.IfOp(condition, [pair[0].type for pair in inner], Region(arms[0]), Region(arms[1]))
            results = dict(zip(inner, self.build.insert(branch).outputs, strict=True))
        return iter([results.get(tuple(pair)) or self.build.apply("select", condition, *pair) for pair in pairs])

    def _loop(self, scope: Scope, variables: Variables) -> _Paths:
        header, assigned = self.blocks[scope.header], self.flow.assigned(scope)
        self.build.location = tw.location_attribute(header.location)
        names = [name for name in self.flow.live[scope.header] if name in assigned]
        state = _State(self, names, variables)
        exits = self.flow.exits(scope)
        tests_first = [name for name, _ in exits] == [scope.header] and len(scope.blocks) > 1
        if tests_first and all(each.result for each in header.instructions):
            return self._loop_tested_first(scope, state, exits[0][1])
        return self._loop_tested_last(scope, state)

    def _loop_tested_first(self, scope: Scope, state: _State, leaving: Edge) -> _Paths:
        """The header has no effects, so the test, the body and the code after the loop each compute what they need."""
        build, header = self.build, self.blocks[scope.header]
        staying = next(edge for edge in header.edges if edge is not leaving)
        initial = state.pack(state.outer)
        test, body = (Block(arg_types=[value.type for value in initial]) for _ in range(2))
        with build.inside(test):
            _, condition = self._execute(header, state.unpack(test.args))
            build.insert(tw.YieldOp([condition if staying is header.edges[0] else build.negate(condition)]))
        with build.inside(body):
            variables, _ = self._execute(header, state.unpack(body.args))
            paths = self.run(scope, staying.target, self._follow(staying, variables)[staying.target].variables)
            build.insert(tw.YieldOp(state.pack(paths[scope.header].variables if paths else {})))
        loop = build.insert(tw.WhileOp(initial, Region(test), Region(body)))
        return self._follow(leaving, self._execute(header, state.unpack(loop.outputs))[0])

    def _loop_tested_last(self, scope: Scope, state: _State) -> _Paths:
        """The loop carries whether to go on, and whatever the code after it needs from the last trip."""
        build = self.build
        initial = [build.truth(True), *state.pack(state.outer)]
        body = Block(arg_types=[value.type for value in initial])
        with build.inside(body):
            paths = self.run(scope, scope.header, state.unpack(body.args[1:]))
            again = paths.pop(scope.header, _Path(build.truth(False), {}))
            yields = [again.taken, *state.pack(again.variables)]
            paths = self._settled(paths)
            made = [
                (path, name, self.split(name, value))
                for path in paths.values()
                for name, value in path.variables.items()
                if any(_block_of(part) is body for part in _parts(value))
            ]
            for value in [path.taken for path in paths.values()] + [part for *_, parts in made for part in parts]:
                if _block_of(value) is body and value not in yields:
                    yields.append(value)
                    initial.append(build.constant(0, tw.dtype_of(value)))
                    body.insert_arg(value.type, len(body.args))
            build.insert(tw.YieldOp(yields))
        test = Block(arg_types=body.arg_types)
        with build.inside(test):
            build.insert(tw.YieldOp(test.args[:1]))
        outputs = build.insert(tw.WhileOp(initial, Region(test), Region(body))).outputs
        last = {value: output for value, output in zip(yields, outputs, strict=True) if _block_of(value) is body}
        for path, name, parts in made:
            path.variables[name] = self.join(name, (last.get(part, part) for part in parts))
        for path in paths.values():
            path.taken = last.get(path.taken, path.taken)
        return paths


@dataclass
class _State:
    """The variables that a loop carries, as scalars."""

    structurer: Structurer
    names: list[str]
    outer: Variables

    def pack(self, variables: Variables) -> list[SSAValue]:
        return [part for name in self.names for part in self.structurer.split(name, variables.get(name))]

    def unpack(self, values: Sequence[SSAValue]) -> Variables:
        parts = iter(values)
        return self.outer | {name: self.structurer.join(name, parts) for name in self.names}


def _parts(value: Value) -> list[SSAValue]:
    return [value.null, *(term for term, _ in value.terms)] if isinstance(value, Pointer) else [value]


def _block_of(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent
