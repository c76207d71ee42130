"""Builds the task graph, from the stores back to the loads.

Each user asks for a value in the form that it needs. A value with one user is made in that form; any other is made
in a plain one and copied.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeVar

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.machine.formats import FACE, Format
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Node
from tilewright.mesh.analysis.views import ACROSS, Frame, is_edge, moves_by_lines
from tilewright.mesh.program import Role
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tasks.effects import Effects
from tilewright.mesh.tasks.fusion import Fuser, Pass, spreads, take, transposes
from tilewright.mesh.tasks.graph import Block, Operand, Task
from tilewright.mesh.tasks.padding import is_absorbed
from tilewright.mesh.tasks.placement import Placement
from tilewright.mesh.tasks.scalar import ScalarWriter
from tilewright.mesh.tasks.units import Units, is_wide, register_type
from tilewright.mesh.tile_ops import Collapse, Cumsum, Direction, TileOp, Vector

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Want:
    """The frame binds an `lhs`, a `store` and a `carry`. For the others it is a preference."""

    kind: Literal["vector", "lhs", "rhs", "store", "carry", "elements"]
    frame: Frame = (None, None)
    consumer: Role = Role.COMPUTE
    format: Format | None = None

    def block(self, frame: Frame, own: Format, uniform: bool = True) -> Block:
        chosen = self.format or own
        exact = chosen is Format.FP32 and self.kind in ("vector", "carry")
        queued, column_major = self.kind in ("store", "elements"), self.kind == "rhs" and frame != self.frame
        return Block(frame, chosen, self.consumer, queued, exact, column_major, uniform)

    def accepts(self, block: Block) -> bool:
        is_turned = self.kind in ("lhs", "store") and block.frame != self.frame
        wanted = self.block(block.frame, block.format, block.uniform)
        if self.kind in ("vector", "lhs"):
            wanted = replace(wanted, column_major=block.column_major)
        return not is_turned and block == wanted and self.kind not in ("store", "carry", "elements")


class Builder:
    def __init__(self, analysis: Analysis, units: Units, placement: Placement) -> None:
        self.nest, self.vector, self.units, self.placement = analysis.nest, analysis.vector, units, placement
        self.parallel = frozenset(analysis.parallel)
        self.whole, self.limits = analysis.whole, analysis.limits
        self.fuser, self.effects = Fuser(self.nest, self.vector, units, placement.fetched), Effects(analysis, placement)
        self.tasks: list[Task] = []
        self._primary: dict[Node, Task] = {}
        self._copies: dict[tuple[Task, Want], Task] = {}
        self._names: Counter[str] = Counter()
        self._has_dot = bool(self.nest.all(n.Dot))

    def _add(self, task: T, *sources: Node, binds: Iterable[str] = ()) -> T:
        """Record a task that uses the index expressions of `sources`."""
        guards = (guard for axis in binds if axis in self.limits for guard in self.limits[axis].guards)
        sources += tuple(n.Index(guard, dtype=DType.I32, defines=tuple(self.nest.all(n.Define))) for guard in guards)
        defines = (self._define(define) for source in sources for define in source.defines)
        task.inputs = tuple(dict.fromkeys((*task.inputs, *defines)))
        named = {name for source in sources for value in source.expressions for name in value.variables}
        task.needs = task.needs.union(named & self.nest.extents.keys(), *(used.needs for used in task.inputs))
        task.needs = task.needs.difference(binds)
        self.tasks.append(task)
        return task

    def _frame(self, node: Node, like: Frame) -> Frame:
        """The node's vector axes, placed as in another frame as far as that has them."""
        rest = [axis for axis in self.vector if axis in node.free and axis not in like]
        row, column = (axis if axis in node.free else None for axis in like)
        column = column or (rest.pop() if rest else None)
        return row or (rest.pop() if rest else None), column

    # Values

    def block(self, node: Node, want: Want) -> Task:
        node = self.fuser.source(node)
        if node not in self._primary:
            users = self.fuser.users.get(node, [])
            if self.fuser.is_fill(node) or (len(users) == 1 and self._makes_any_form(node)):
                task = self._make(node, want)
                if want.consumer is not Role.COMPUTE or want.kind == "carry" or self.fuser.is_fill(node):
                    return task
            else:
                for_dots = all(isinstance(user, n.Dot) or self._is_product(user) for user in users)
                task = self._make(node, want if for_dots else Want("vector", want.frame))
            self._primary[node] = task
        task = self._primary[node]
        return task if want.accepts(task.result) else self._copy(Operand(task, task.result.frame), node, want)

    def _is_product(self, node: Node) -> bool:
        """With 16-bit registers, any row sum may be one, whatever form its operand has."""
        is_marked = isinstance(node, n.Reduce) and node.by_product and not {*node.over}.isdisjoint(self.vector)
        return is_marked and self.units.wide_registers

    def _makes_any_form(self, node: Node) -> bool:
        return self.fuser.is_vector(node) or isinstance(node, n.Dot)

    def _copy(self, operand: Operand, node: Node, want: Want) -> Task:
        frame = self._frame(node, want.frame)
        key = (operand.task, replace(want, frame=frame))
        if key in self._copies:
            return self._copies[key]
        own = operand.task.result.format
        block = want.block(frame, self.units.format_of(node) if own.is_block else own)
        ops = take(0, operand, frame)[: 1 if want.kind == "store" else None]
        copy = self._add(t.Compute(block=block, inputs=(operand.task,), ops=tuple(ops), location=node.location))
        if want.kind in ("vector", "lhs", "rhs") and operand.frame == operand.task.result.frame:
            self._copies[key] = copy
        return copy

    def _operand(self, node: Node, frame: Frame) -> Operand:
        task = self.block(node, Want("vector", frame))
        own = task.result
        if not own.uniform and len(own.axes) < sum(axis is not None for axis in frame):
            task = self._copy(Operand(task, own.frame), node, Want("vector", frame))
        return Operand(task, task.result.frame)

    def _make(self, node: Node, want: Want) -> Task:
        match node:
            case _ if self._makes_any_form(node) or self.fuser.is_fill(node):
                return self._pass(node, want)
            case n.Load() if node in self.placement.tilings:
                return self._load(node, want)
            case n.Reduce():
                return self._reduce(node, want.frame)
            case n.Scan(operands=(operand,), is_running_sum=True):
                return self._cumsum(node, operand)
            case n.Relabel() if (renaming := self._renaming(node)) is not None:
                source = self.block(node.operand, Want("vector"))
                row, column = (renaming.get(axis, axis) if axis else None for axis in source.result.frame)
                copy = self._copy(Operand(source, (row, column)), node, Want("vector", want.frame))
                copy.needs = copy.needs.difference(renaming).union(node.free & self.nest.extents.keys())
                return copy
            case n.Result(loop, number):
                made = self.effect(loop)
                assert isinstance(made, t.Loop)
                carry = made.carries[number]
                return self._add(t.Outcome(block=carry.block, inputs=(made,), carry=carry, location=node.location))
        return self._scalar(node, want)

    def _renaming(self, node: n.Relabel) -> dict[str, str] | None:
        moves = {axis: index for axis, index in zip(node.over, node.indices, strict=True) if axis in node.operand.free}
        names = {axis: str(index) for axis, index in moves.items() if str(index) in self.whole}
        after = [names.get(axis, axis) for axis in node.operand.free]
        return names if len(names) == len(moves) and len(set(after)) == len(after) else None

    def _pass(self, node: Node, want: Want) -> Task:
        frame, inputs = self._frame(node, want.frame), []

        def operand(used: Node) -> Operand:
            inputs.append((found := self._operand(used, frame)).task)
            return found

        fused = self.fuser.fuse(node, frame, operand)
        block, ops, reduction = want.block(frame, self.units.format_of(node)), fused.ops, None
        if (dot := fused.dot) is not None:
            reduction = self._product(dot, frame)
            inputs += [side.task for side in reduction.operands]
            ops = ops if want.kind == "store" else [*ops, *spreads(0, frame)]
        if ops and isinstance(last := ops[-1], Vector) and self._is_rounded_anyway(node, last.primitive, block, want):
            ops = ops[:-1]
        task = t.Compute(
            block=block,
            inputs=tuple(inputs),
            before=tuple(fused.before),
            reduction=reduction,
            ops=tuple(ops),
            registers=fused.registers,
            location=(dot or node).location,
        )
        self._add(task, *fused.fills, binds=dot.over if dot else ())
        task.needs |= node.free & self.nest.extents.keys()
        return task

    def _is_rounded_anyway(self, node: Node, primitive: str, block: Block, want: Want) -> bool:
        """The packer breaks ties away from zero, which only a value with exact bits could tell from ties to even."""
        by_packer = primitive == "round_bf16" and block.format is not Format.FP32
        by_host = primitive == "round_fp16" and want.kind == "store" and self._has_dot
        return by_host or (by_packer and (self._has_dot or self.fuser.is_approximate(node)))

    def _product(self, dot: n.Dot, frame: Frame) -> t.Reduction:
        (axis,) = (axis for axis in dot.over if axis in self.vector)
        swap = frame[0] in dot.rhs.free or frame[1] in dot.lhs.free
        lhs, rhs = (dot.rhs, dot.lhs) if swap else (dot.lhs, dot.rhs)
        sides = self.block(lhs, Want("lhs", (frame[0], axis))), self.block(rhs, Want("rhs", (axis, frame[1])))
        operands = tuple(Operand(side, side.result.frame) for side in sides)
        return t.Reduction("add", operands, dot.over, axis, DType.F32, self.units.format_of(dot))

    def _reduce(self, node: n.Reduce, like: Frame) -> Task:
        axis, dtype = next((axis for axis in node.over if axis in self.vector), None), register_type(node.dtype)
        kept = self._frame(node, like)
        if self._is_product(node):
            lhs = self.block(node.operand, Want("lhs", (row := kept[0] or kept[1], axis)))
            return self._row_sums(node, Operand(lhs, lhs.result.frame), (row, None))
        source = self._operand(node.operand, (kept[0] or axis, kept[1]) if kept[1] else (kept[0], axis))
        frame = self._frame(node, source.frame)
        is_coarse = node.dtype.is_float and not (self.units.wide_registers or source.task.result.exact)
        if axis and source.frame == (frame[0], axis) and node.primitive == "add" and is_coarse:
            return self._row_sums(node, source, frame)
        way = Direction.DOWN if source.frame[0] == axis else Direction.ACROSS
        ops: list[TileOp] = [Collapse(0, node.primitive, way, dtype, location=node.location)] if axis else []
        # The result must repeat in each direction that has no axis, also where its source had only one valid line.
        is_uniform = source.task.result.uniform
        ops += [op for op in spreads(0, frame) if not is_uniform or (axis and getattr(op, "direction", None) is way)]
        own = self.units.format_of(node)
        running = self.units.format_of(n.Constant(0, dtype=dtype))
        task = t.Compute(
            block=Want("vector").block(frame, own),
            inputs=(source.task,),
            reduction=t.Reduction(node.primitive, (source,), node.over, axis, dtype, running),
            ops=tuple(ops),
            registers=2,
            location=node.location,
        )
        return self._add(task, binds=node.over)

    def _row_sums(self, node: n.Reduce, source: Operand, frame: Frame) -> Task:
        """As a product with a tile of ones, which is five times as quick, and as accurate as 16-bit registers are."""
        own, fill = self.units.format_of(node), self.fuser.fill(0, n.Constant(1.0, dtype=DType.F32), Pass())
        ones = self._add(t.Compute(block=Block((None, None), Format.BF16), ops=(fill,), location=node.location))
        reduction = t.Reduction(
            "add", (source, Operand(ones, (None, None))), node.over, source.frame[1], DType.F32, own
        )
        task = t.Compute(
            block=Want("vector").block(frame, own),
            inputs=(source.task, ones),
            reduction=reduction,
            location=node.location,
        )
        task.ops = () if source.task.result.uniform else tuple(spreads(0, frame)[:1])
        return self._add(task, binds=node.over)

    def _cumsum(self, node: n.Scan, operand: Node) -> Task:
        frame = self._frame(node, (node.axis, None))
        source = self.block(operand, Want("vector", frame))
        block = Want("vector").block(frame, self.units.format_of(node), source.result.uniform)
        ops = (t.Take(0, Operand(source, source.result.frame)), Cumsum(0, location=node.location))
        registers = self.units.register_tiles
        return self._add(t.Compute(block=block, inputs=(source,), ops=ops, registers=registers, location=node.location))

    def _scalar(self, node: Node, want: Want, role: Role = Role.READER) -> Task:
        result, node = node, node.source if isinstance(node, n.Word) else node
        accesses = [found for found in n.reachable([node]) if isinstance(found, n.Access)]
        along = (axis for access in reversed(accesses) for axis in self.vector if n.step_along(access, axis) == 1)
        column = node.axis if isinstance(node, n.Scan) else next((a for a in along if a in node.free), None)
        whole = n.Index(
            sum(map(Expr.of, node.free.union(node.binds[: isinstance(node, n.Scan)])), Expr()), dtype=DType.I32
        )
        span = self._frame(whole, (None, column))
        lines = node if isinstance(node, n.Access) and self._goes_by_lines(node, span[1]) else None
        writer = ScalarWriter(
            span, self._elements, partial(self.placement.tensor, dense=True), self.nest.extents, lines
        )
        if isinstance(lines, n.Store):
            writer.given(lines.value, self._filled(lines.value, Want("store", span, Role.WRITER)))
        if isinstance(node, n.Relabel):
            value = writer.relabel(node, self.block(node.operand, Want("elements", consumer=Role.WRITER)))
        else:
            value = writer.compute(result)
        inputs = tuple(step.task for step in writer.steps if isinstance(step, t.Element))
        is_ordered = isinstance(node, n.Message) or (isinstance(node, n.Access) and node.order > 0)
        task = t.Scalar(
            role=Role.WRITER if inputs or is_ordered else role,
            span=span,
            steps=tuple(writer.steps),
            inputs=inputs,
            columns=node.length if isinstance(node, n.Scan) else None,
            location=node.location,
        )
        if self._is_used(node) if isinstance(node, n.Store) else not isinstance(node, n.Message):
            frame = self._frame(node, span)
            task.block, task.value = want.block(frame, self.units.format_of(result), None not in frame), value
        self._add(task, *writer.nodes, binds=set(node.binds) - node.free)
        task.needs |= node.free & self.nest.extents.keys()
        return task

    def _goes_by_lines(self, access: n.Access, column: str | None) -> bool:
        tensor = self.placement.tensor(access, dense=True)
        is_whole = tensor.shape[-1] % FACE == 0 == tensor.memory.size % FACE
        is_alike = tensor.format is self.units.format_of(access) if is_whole and not is_wide(access.dtype) else False
        return bool(column) and is_alike and moves_by_lines(access, str(column), self.nest.extents[str(column)])

    def _is_used(self, atomic: Node) -> bool:
        return any(not isinstance(u, n.Loop) or atomic in (*u.initial, *u.following) for u in self.fuser.users[atomic])

    def _is_inlined(self, node: Node) -> bool:
        if isinstance(node, n.Apply):
            return not (node.dtype.is_float and self.fuser.recipes.get(node)) or is_wide(node.dtype)
        if isinstance(node, n.Load):  # Down a column, each element would be a read of its own.
            return not node.order and getattr(self.placement.tilings.get(node), "column", None) is None
        return isinstance(node, n.Constant | n.Index)

    def _elements(self, node: Node) -> Task | None:
        return None if self._is_inlined(node) else self.block(node, Want("elements", consumer=Role.WRITER))

    def _define(self, define: n.Define) -> Task:
        if define not in self._primary:
            if all(map(self._is_inlined, (f for f in n.reachable([define.value]) if not isinstance(f, n.Define)))):
                makers = {Role.READER: Role.READER, Role.COMPUTE: Role.READER, Role.WRITER: Role.WRITER}
                inputs = [self._scalar(define.value, Want("elements", consumer=to), by) for to, by in makers.items()]
            else:
                source = self.block(define.value, Want("vector"))
                operand = Operand(source, source.result.frame)
                inputs = [self._copy(operand, define.value, Want("elements", consumer=role)) for role in Role]
            self._primary[define] = self._add(
                t.Define(name=define.name, narrowed=define.narrowed, inputs=tuple(inputs), location=define.location)
            )
        return self._primary[define]

    # Accesses and loops

    def _name(self, access: n.Access, kind: str) -> str:
        self._names[key := f"{kind} {access.memory.name}"] += 1
        return access.memory.name + (f".{self._names[key]}" if self._names[key] > 1 else "")

    def _load(self, node: n.Load, want: Want) -> Task:
        tiling, tensor = self.placement.tilings[node], self.placement.tensor(node)
        guards = (*node.guards, *tiling.bounds)
        want = want if tiling.column is None else Want("vector")
        seen = (guard for guard in guards if self.effects.is_seen(node, guard))
        task = t.Load(
            block=want.block(tiling.frame, tensor.format, None not in tiling.frame),
            name=self._name(node, "load"),
            tensor=tensor,
            frame=tiling.frame,
            coordinates=tiling.coordinates,
            guards=(*guards, *(guard for guard in node.assumed if is_edge(guard, self.vector))),
            padded=tuple(g for g in seen if not is_absorbed(node, g, self.nest, self.fuser, self.placement)),
            other=node.other,
            serves=self.effects.serves(node) if node.order else frozenset(self.nest.axes),
            role=self.effects.role(node),
            location=node.location,
        )
        # It waits to learn where its axes end, if that is the same everywhere, so that it can stop there.
        ends = (limit for axis, limit in self.limits.items() if axis in tiling.frame and not limit.steered_by)
        defines = tuple(self.nest.all(n.Define))
        self._add(task, node, *(n.Index(g, dtype=DType.I32, defines=defines) for end in ends for g in end.guards))
        return task if tiling.column is None else self._column(node, task, tiling.column)

    def _column(self, node: n.Load, tiles: t.Load, column: Expr) -> Task:
        """Adding -0.0 changes no number, so the sum along each row is the one element that was not masked."""
        where, distance = node.location, Expr.of(ACROSS) - column
        ops = (
            t.Take(0, Operand(tiles, tiles.frame), location=where),
            *(t.Clip(0, guard - 1, -0.0, location=where) for guard in (distance, -distance)),
            Collapse(0, "add", Direction.ACROSS, DType.F32, location=where),
            *spreads(0, tiles.frame),
        )
        block = Want("vector").block(tiles.frame, self.units.format_of(node))
        return self._add(t.Compute(block=block, inputs=(tiles,), ops=ops, location=where), node)

    def _store(self, node: n.Store) -> Task:
        tiling, tensor = self.placement.tilings[node], self.placement.tensor(node)
        source = self._filled(node.value, Want("store", tiling.frame, Role.WRITER, tensor.format))
        task = t.Store(
            name=self._name(node, "store"),
            tensor=tensor,
            frame=tiling.frame,
            coordinates=tiling.coordinates,
            guards=node.guards,
            serves=node.free,
            source=source,
            inputs=(source,),
            location=node.location,
        )
        return self._add(task, node)

    def _filled(self, node: Node, want: Want) -> t.Compute:
        """A task of its own that writes the value to every tile of the frame, whether or not it varies there."""
        if self._frame(node, want.frame) == want.frame:
            task = self.block(node, want)
        else:
            operand = self._operand(node, want.frame)
            block = want.block(want.frame, operand.task.result.format)
            ops = tuple(take(0, operand, want.frame))
            task = self._add(t.Compute(block=block, inputs=(operand.task,), ops=ops, location=node.location))
        assert isinstance(task, t.Compute)
        task.needs |= {axis for axis in want.frame if axis}
        return task

    def effect(self, node: Node, counters: frozenset[str] = frozenset()) -> Task:
        """`counters` are those of the loops around it."""
        if node in self._primary:
            return self._primary[node]
        if isinstance(node, n.Loop):
            task = self._loop(node, counters)
        elif isinstance(node, n.Meet):
            task = self._add(t.Meet(count=node.count, rectangle=node.rectangle, location=node.location), node)
        elif isinstance(node, n.Store):
            task = self._store(node) if node in self.placement.tilings else self._scalar(node, Want("vector"))
        else:
            task = self._make(node, Want("vector"))
        if not isinstance(node, n.Loop) or node.body:
            task.ordered, task.needs = True, task.needs | self.parallel | counters
        if isinstance(task, t.Scalar):
            task.serves = self.effects.serves(node)
        self._primary[node] = task
        return task

    def _loop(self, loop: n.Loop, counters: frozenset[str]) -> Task:
        wants = []
        for carried in loop.carried:
            frame = self._frame(carried, self.effects.natural_frame(carried))
            wants.append(Want("carry", frame, format=self.units.format_of(carried)))
            block = wants[-1].block(frame, self.units.format_of(carried))
            needs = carried.free & self.nest.extents.keys()
            self._primary[carried] = self._add(t.Carry(block=block, needs=needs, location=loop.location))
        carries = tuple(carry for c in loop.carried if isinstance(carry := self._primary[c], t.Carry))
        initial = tuple(map(self._filled, loop.initial, wants))
        body = tuple(self.effect(effect, counters | {loop.counter}) for effect in loop.body)
        if not loop.proceeds.is_constant:
            test = t.Test(condition=loop.proceeds, needs=frozenset({loop.counter}), location=loop.location)
            body = (self._add(test, n.Index(loop.proceeds, dtype=DType.BOOL, defines=loop.defines)), *body)
        for task, carry in zip(initial, carries, strict=True):
            task.into = carry
        updates = self._updates(dict(zip(carries, map(self._filled, loop.following, wants), strict=True)))
        count = n.Index(loop.count, dtype=DType.I32, defines=loop.defines)
        needs = frozenset[str]().union(*(task.needs for task in (*initial, *body, *updates)))
        task_loop = t.Loop(
            counter=loop.counter,
            count=loop.count,
            steered_by=loop.steering,
            carries=carries,
            initial=initial,
            body=(*body, *updates),
            needs=frozenset() if loop.body else needs,
            location=loop.location,
        )
        return self._add(task_loop, count, binds=[loop.counter])

    def _updates(self, following: dict[t.Carry, t.Compute]) -> list[t.Compute]:
        """Each writes its carry in place, unless that would spoil what it or a later one still has to read."""
        updates: list[t.Compute] = []
        for carry, task in sorted(following.items(), key=lambda pair: pair[1].reduction is None):
            sides = [side.task for side in task.reduction.operands] if task.reduction else []
            takes = [op.operand for op in (*task.before, *task.ops) if isinstance(op, t.Take)]
            turned = any(used.task is carry and transposes(used.frame, carry.result.frame) for used in takes)
            read = t.cone(sides).union(task.inputs)
            if turned or carry in sides or any(update.into in read for update in updates):
                ops = (t.Take(0, Operand(task, task.result.frame)),)
                task = self._add(t.Compute(block=task.block, inputs=(task,), ops=ops, location=task.location))
            elif [used.task for used in takes] == [carry] and sides and not task.ops and carry not in t.cone(sides):
                task.before, task.accumulates = (), True
            task.into = carry
            updates.append(task)
        return updates
