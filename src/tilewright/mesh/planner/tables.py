"""Boils a schedule down to the tables that the compiled cost model reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.ir.index import Expr
from tilewright.machine.formats import TILE, Format
from tilewright.mesh.assignment import distinguishing_axes
from tilewright.mesh.plan import RELAY_SLOTS
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.rates import Rates
from tilewright.mesh.planner.records import Kind, Op, Tables, Trips
from tilewright.mesh.planner.space import Space
from tilewright.mesh.program import Role
from tilewright.mesh.schedule import Begin, Finish, Merge, Rescale, Schedule, Scope, Shape, Step
from tilewright.mesh.tasks import graph as t

_ROLES = {role: number for number, role in enumerate(Role)}
_DEFAULTS = dict.fromkeys(r.ITEM.names or (), 0) | dict.fromkeys(("rows", "columns", "depth", "gene"), -1)
_SPARE_TILES = 4
"""For the buffers of one tile that all their users share: fences, staging and defined variables."""


def tabulate(space: Space, rates: Rates, shape: Shape) -> Tables:
    schedule = Schedule(space.graph, shape)
    writer = _Writer(space, rates, shape)
    writer.scope(schedule.root)
    for slot in schedule.slots:
        writer.item(Kind.BUFFER, (*slot.axes, None, None), slots=1, tile_bytes=slot.format.tile_bytes)
    writer.item(Kind.BUFFER, (None, None), slots=_SPARE_TILES, tile_bytes=Format.FP32.tile_bytes)
    items, variables = len(writer.items), len(space.variables) + 1
    laps = np.zeros((items, variables, 2), np.int64)
    for (item, axis), masks in writer.laps.items():
        laps[item, axis] = masks
    steps = np.zeros((items, len(space.axes), 2), np.int64)
    for item, task in writer.transfers.items():
        steps[item] = rates.page_steps(task)
    return Tables(
        items=np.array(writer.items, r.ITEM),
        script=np.array(writer.script, r.INSTRUCTION),
        laps=laps,
        steps=steps,
        cuts=np.zeros(variables, r.CUT),
        costs=np.zeros(items, r.COST),
        counters=np.zeros((len(Role), variables + len(writer.script)), np.int64),
        queues=np.zeros((items, 2), np.int64),
        processors=np.zeros(len(Role), r.PROCESSOR_STATE),
    )


class _Writer:
    """Walks the schedule as the lowering will. The first items do nothing: they stand for the three processors."""

    def __init__(self, space: Space, rates: Rates, shape: Shape) -> None:
        self.space, self.rates, self.shape = space, rates, shape
        self.items: list[tuple[Any, ...]] = []
        self.script: list[tuple[int, int, int]] = []
        self.laps: dict[tuple[int, int], tuple[int, int]] = {}
        self.transfers: dict[int, t.Transfer] = {}
        self._queues: dict[Step, int] = {}
        for role in _ROLES.values():
            self.item(Kind.BUFFER, (None, None), role=role)

    def item(self, kind: Kind, frame: Sequence[str | None], **fields: float) -> int:
        place = {"kind": kind, "rows": self.space.number(frame[0]), "columns": self.space.number(frame[1])}
        self.items.append(tuple((_DEFAULTS | place | fields).values()))
        return len(self.items) - 1

    def work(self, kind: Kind, frame: Sequence[str | None], role: Role, **fields: float) -> None:
        self.script.append((Op.WORK, self.item(kind, frame, role=_ROLES[role], **fields), 0))

    def mask(self, names: Iterable[str]) -> int:
        return self.space.mask(frozenset(names))

    def _loops(self, scope: Scope) -> int:
        return self.mask(outer.axis for outer in scope.chain if outer.axis)

    def scope(self, scope: Scope) -> None:
        for item in scope.items:
            match item:
                case Scope():
                    start, variable = len(self.script), self.space.number(item.axis)
                    self.script.append((Op.LOOP, variable, 0))
                    self.scope(item)
                    self.script[start] = (Op.LOOP, variable, len(self.script))
                    self.script.append((Op.END, variable, start))
                case Begin(step):
                    self._begin(step)
                case Merge(steps):
                    self._merge(steps)
                case Rescale():
                    self._rescale(item)
                case Finish(step, concludes):
                    self._finish(step, concludes)
                case Step():
                    self._step(item)
            for step in scope.releases[item]:
                if step.is_queued:
                    self.script.append((Op.POP, _ROLES[step.task.result.consumer], self._queues[step]))

    def _reserve(self, step: Step, role: Role) -> None:
        if step.is_queued:
            block, gene = step.task.result, self.space.store_genes.get(step.task, -1)
            fields = {"slots": self.space.graph.slots(step.task), "tile_bytes": block.format.tile_bytes}
            self._queues[step] = self.item(Kind.BUFFER, block.frame, gene=gene, loops=self._loops(step.home), **fields)
            self.script.append((Op.RESERVE, _ROLES[role], self._queues[step]))

    def _hand_over(self, step: Step, producer: int) -> None:
        if step.is_queued:
            queue = self._queues[step]
            self.script += [(Op.PUSH, producer, queue), (Op.WAIT, _ROLES[step.task.result.consumer], queue)]

    def _step(self, step: Step) -> None:
        match task := step.task:
            case t.Load():
                self._load(step, task)
            case t.Store():
                extents = self.space.graph.analysis.nest.extents
                ends = {axis: Expr.of(axis) - extents[axis] for axis in task.frame if axis}
                cut = self.mask(axis for axis, end in ends.items() if task.widened(end) == end)
                self.work(Kind.WRITE, task.frame, Role.WRITER, padded=cut, **self._transfer(step, task))
            case t.Compute() if step.is_piecewise:
                self._pieces(step, task)
            case t.Compute():
                self._reserve(step, Role.COMPUTE)
                self._sweep(task, self.rates.sweep(task, piece=True, first=True, last=True))
                self._hand_over(step, _ROLES[Role.COMPUTE])
            case t.Scalar():
                self._reserve(step, task.role)
                self.work(Kind.SCALAR, task.span, task.role, **self.rates.scalar(task))
                self._hand_over(step, _ROLES[task.role])

    def _transfer(self, step: Step, task: t.Transfer) -> dict[str, float]:
        """For the next item. `pitch` is the pages in a row of the tensor, and `across` the shards, if it has any."""
        tensor, (rows, columns) = task.tensor, task.tensor.shard or (1, 1)
        self.transfers[len(self.items)] = task
        return {
            "needs": self.mask(distinguishing_axes(self.space.graph, step)),
            "loops": self._loops(step.scope),
            "inmost": self.space.number(step.scope.axis),
            "serves": self.mask(task.serves),
            "tile_bytes": tensor.format.tile_bytes,
            "pitch": tensor.page_grid[1],
            "shard_rows": rows,
            "shard_columns": columns,
            "across": tensor.shards_across(self.space.machine.grid[0]),
            "is_placed": task is self.space.graph.largest_sharded,
            "in_l1": tensor.layout.in_l1,
        }

    def _load(self, step: Step, task: t.Load) -> None:
        """`slots` is how deep in loops it is, from 1, and `per_tile` how many lines of an edge's tiles are padded."""
        fields, ranges = self._transfer(step, task), self.space.graph.analysis.nest.ranges
        fields |= {"gene": self.space.load_genes[task], "slots": len(step.scope.chain)}
        fields["once"] = task.other == 0 and not task.tensor.format.is_block
        for guard in task.padded:
            for axis in guard.variables.intersection(task.frame):
                fields["padded"] = int(fields.get("padded", 0)) | self.mask([axis])
                fields["per_tile"] = (guard - Expr.of(axis)).range(ranges)[1] % TILE
        read = self._queues[step] = self.item(Kind.READ, task.frame, role=_ROLES.get(task.role or "", -1), **fields)  # type: ignore[arg-type]
        sharing = {"gene": fields["gene"], "needs": fields["needs"], "held_bytes": fields["tile_bytes"]}
        self.item(Kind.MULTICAST, task.frame, **sharing)
        # Only a relay waits for room in the stage. Any other load runs `gate`, and waits for room in its queue.
        send, gate = read + 1, self.item(Kind.STAGE, task.frame, slots=RELAY_SLOTS)
        self.script += [(Op.RESERVE, read, gate), (Op.RESERVE, gate, read), (Op.WORK, read, 0), (Op.PUSH, read, gate)]
        self.script += [(Op.WAIT, send, gate), (Op.RESERVE, send, read), (Op.WORK, send, 0), (Op.POP, send, gate)]
        self._hand_over(step, send)
        for axis in () if task.ordered else self.shape.waves:
            lap, waves = step.kept_across(axis)
            self.laps[read, self.space.number(axis)] = self.mask(lap), self.mask(waves)

    def _sweep(self, task: t.Compute, fields: dict[str, float], trips: Trips = Trips.ALL, over: int = 0) -> None:
        takes_piece = "per_depth" in fields or "held_bytes" in fields
        depth = self.space.number(task.reduction.axis if task.reduction and takes_piece else None)
        self.work(Kind.SWEEP, task.result.frame, Role.COMPUTE, depth=depth, trips=trips, over=over, **fields)

    def _pieces(self, step: Step, task: t.Compute) -> None:
        assert task.reduction
        over = self.mask(self.shape.streamed.intersection(task.reduction.over))
        if step.is_open:
            self._sweep(task, self.rates.sweep(task, piece=True))
            return
        self._sweep(task, self.rates.sweep(task, piece=True, first=True), Trips.FIRST, over)
        self._sweep(task, self.rates.sweep(task, piece=True), Trips.MIDDLE if step.ends_in_loop else Trips.LATER, over)
        if step.ends_in_loop:
            self._sweep(task, self.rates.sweep(task, piece=True, last=True), Trips.LAST, over)

    def _begin(self, step: Step) -> None:
        if step.partial is None:
            self._reserve(step, Role.COMPUTE)
        if step.is_open:
            self._sweep(*self.rates.start(step.task))

    def _merge(self, steps: Sequence[Step]) -> None:
        """`period` says whether a step pays for the messages, which all of them share."""
        for step in steps:
            task = step.task
            assert isinstance(task, t.Compute)
            fields = self.rates.merge(task) | {"period": step is steps[0], "needs": self.mask(step.merges)}
            down = self.space.graph.is_needed_everywhere(task)
            self.work(Kind.MERGE, task.result.frame, Role.COMPUTE, slots=down, **fields)

    def _rescale(self, item: Rescale) -> None:
        peak, over = item.rescaling.peak, self.mask(scope.axis for scope in item.step.scope.chain[:1] if scope.axis)
        self._sweep(peak, self.rates.sweep(peak, last=True))
        for task, fields in self.rates.rescale(item.rescaling):
            self._sweep(task, fields, *(() if item.is_final else (Trips.LATER, over)))

    def _finish(self, step: Step, concludes: bool) -> None:
        task = step.task
        assert isinstance(task, t.Compute)
        if step.partial is not None:
            self._reserve(step, Role.COMPUTE)
        if concludes:
            self._sweep(task, self.rates.sweep(task, last=True))
        self._hand_over(step, _ROLES[Role.COMPUTE])
