"""Orders a task graph into nested loops, and gives each result its place in L1.

Every task runs in the outermost loop that has all it needs, so loads and computations are hoisted as far as they can
go. What a loop over a long axis has used is gone when it ends: a second pass over that axis reads or computes it
again. A schedule depends on which axes have loops, but not on the sizes of the blocks.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.machine.formats import Format
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tasks.graph import Block, Task, TaskGraph


@dataclass(frozen=True)
class Shape:
    """What a schedule needs to know of a plan."""

    waves: tuple[str, ...]
    """The parallel axes of which a core has several blocks, from the outermost in."""
    streamed: frozenset[str]
    """The axes of which a core has several blocks, wherever they are summed over or stored by one core."""
    split: frozenset[str]
    """The axes whose reductions several cores share."""

    @staticmethod
    def of(graph: TaskGraph, order: Iterable[str], looped: Set[str], shared: Set[str]) -> Shape:
        """Given the axes of which a core has several blocks, and those that several cores share."""
        parallel, nest = graph.analysis.parallel, graph.analysis.nest
        waves = tuple(axis for axis in dict.fromkeys((*order, *parallel)) if axis in looped)
        local = nest.bound.union(set(nest.axes).difference(parallel))
        return Shape(waves, local & looped, nest.bound & shared)


@dataclass(eq=False)
class Slot:
    """Scratch memory for one block, which results with different lifetimes take in turn."""

    format: Format
    exact: bool
    axes: frozenset[str]


@dataclass(eq=False)
class Step:
    task: Task
    scope: Scope
    """Where it runs. A reduction runs in the loops over its axes, and its result belongs to `home`, outside them."""
    home: Scope
    operands: dict[Task, Step] = field(default_factory=dict)
    summed: dict[Task, Step] = field(default_factory=dict)
    """The operands of its reduction."""
    into: Step | None = None
    merges: tuple[str, ...] = ()
    """The axes along which cores merge their parts of its reduction."""
    slot: Slot | None = None
    """A result with none goes through a queue."""
    partial: Slot | None = None
    """Holds a reduction's total so far, unless the result's own place can."""

    @property
    def is_piecewise(self) -> bool:
        return self.scope is not self.home or bool(self.merges)

    @property
    def is_queued(self) -> bool:
        return self.task.block is not None and self.slot is None and self.into is None

    def kept_across(self, axis: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """For a load that stays in L1 across the waves of an axis: the loops inside, and the waves that reuse them.

        Both are empty if it cannot stay.
        """
        inside = tuple(itertools.takewhile(lambda scope: scope.axis != axis, self.scope.chain))
        outside = self.scope.chain[len(inside) :]
        reusing = itertools.takewhile(lambda scope: scope.is_wave and scope.axis not in self.task.needs, outside)
        waves = tuple(scope.axis for scope in reusing if scope.axis)
        if not waves or any(scope.loop or scope.is_split for scope in inside):
            return (), ()
        return tuple(scope.axis for scope in inside if scope.axis), waves


@dataclass(frozen=True, eq=False)
class Begin:
    """Where a piecewise reduction's result starts to take up room."""

    step: Step


@dataclass(frozen=True, eq=False)
class Finish:
    """Where a piecewise reduction's result is complete."""

    step: Step


@dataclass(eq=False)
class Scope:
    """A loop over the blocks of an axis, or over a counter. The root has neither."""

    axis: str | None = None
    parent: Scope | None = None
    loop: Step | None = None
    """The kernel's own loop, if this is one."""
    is_wave: bool = False
    is_split: bool = False
    """Whether cores share its trips out, so that the last of them may make fewer."""
    items: list[Step | Begin | Finish | Scope] = field(default_factory=list)
    done: dict[Task, Step] = field(default_factory=dict)
    releases: dict[object, list[Step]] = field(default_factory=lambda: defaultdict(list))
    """For each item, the results that nothing uses after it."""

    @cached_property
    def chain(self) -> tuple[Scope, ...]:
        """From this scope out to the root."""
        return (self, *self.parent.chain) if self.parent else (self,)

    def steps(self) -> Iterator[Step]:
        for item in self.items:
            if isinstance(item, Scope):
                yield from item.steps()
            elif isinstance(item, Step):
                yield item


class Schedule:
    def __init__(self, graph: TaskGraph, shape: Shape) -> None:
        self.graph, self.shape = graph, shape
        self._fixed = set(graph.analysis.nest.axes).difference(shape.waves, shape.streamed)
        self.root = Scope()
        self.slots: list[Slot] = []
        self._carries: dict[Step, dict[Task, Step]] = {}
        inner = self._open(self.root, shape.waves, is_wave=True)
        self._effects(graph.body, inner)
        self._close(inner, self.root)
        self.steps = list(self.root.steps())
        self._lifetimes(self.root)
        self._allocate(self.root, defaultdict(list))

    def _open(self, scope: Scope, axes: tuple[str, ...], is_wave: bool = False) -> Scope:
        for axis in axes:
            scope = Scope(axis, scope, is_wave=is_wave, is_split=axis in self.shape.split and not is_wave)
        return scope

    def _close(self, scope: Scope, outer: Scope) -> None:
        """A loop joins its parent only now, so that all that was hoisted out of it comes first."""
        while scope is not outer and scope.parent:
            scope.parent.items.append(scope)
            scope = scope.parent

    def _effects(self, effects: tuple[Task, ...], scope: Scope) -> None:
        analysis = self.graph.analysis
        for task in effects:
            own = self.shape.streamed.intersection(task.needs).difference(analysis.parallel)
            inner = self._open(scope, tuple(axis for axis in analysis.nest.axes if axis in own))
            self._run(task, inner)
            self._close(inner, scope)

    def _place(self, task: Task, scope: Scope) -> Step:
        if isinstance(task, t.Outcome):
            return self._carries[self._place(task.inputs[0], scope)][task.carry]
        if task.ordered or isinstance(task, t.Carry):
            return next(outer.done[task] for outer in scope.chain if task in outer.done)
        home = next((outer for outer in scope.chain if outer.axis in task.needs), self.root)
        return home.done.get(task) or self._run(task, home)

    def _run(self, task: Task, scope: Scope) -> Step:
        if isinstance(task, t.Compute) and task.reduction:
            return self._reduce(task, scope)
        operands = {used: self._place(used, scope) for used in task.inputs}
        scope.done[task] = step = Step(task, scope, scope, operands)
        if isinstance(task, t.Loop):
            self._loop(step, task)
        else:
            scope.items.append(step)
        return step

    def _reduce(self, task: t.Compute, home: Scope) -> Step:
        """Reductions over the same axes that do not depend on each other share their loops."""
        assert task.reduction
        over, inmost = task.reduction.over, task.reduction.axis
        axes = tuple(sorted(self.shape.streamed.intersection(over), key=lambda axis: axis == inmost))
        group = [task, *(other for other in self.graph.siblings(task, self._fixed) if axes and other not in home.done)]
        inner, steps = self._open(home, axes), []
        for member in group:
            assert member.reduction
            sides = [side.task for side in member.reduction.operands]
            takes = [op.operand.task for op in member.before if isinstance(op, t.Take)]
            others = {used: self._place(used, home) for used in member.inputs if used not in sides or used in takes}
            step = Step(member, inner, home, others, {side: self._place(side, inner) for side in sides})
            step.merges = tuple(axis for axis in over if axis in self.shape.split)
            home.items += [Begin(step)] if step.is_piecewise else []
            inner.items.append(step)
            home.done[member] = step
            steps.append(step)
        self._close(inner, home)
        home.items += [Finish(step) for step in steps if step.is_piecewise]
        return steps[0]

    def _loop(self, step: Step, loop: t.Loop) -> None:
        scope = step.scope
        body = Scope(loop.counter, scope, loop=step)
        carries: dict[Task, Step] = {carry: Step(carry, scope, scope) for carry in loop.carries}
        self._carries[step] = carries
        scope.items += carries.values()
        body.done.update(carries)
        updates = [task for task in loop.body if isinstance(task, t.Compute) and task.into]
        for task in loop.initial:
            self._run(task, scope).into = carries[task.target]
        self._effects(tuple(task for task in loop.body if task not in updates), body)
        for task in updates:
            sides = [side.task for side in task.reduction.operands] if task.reduction else []
            streamed = task.reduction is not None and not self.shape.streamed.isdisjoint(task.reduction.over)
            for used in task.inputs:
                if not (streamed and used in sides):
                    self._place(used, body)
        for task in updates:
            self._run(task, body).into = carries[task.target]
        scope.items.append(body)

    def _lifetimes(self, scope: Scope) -> set[Step]:
        """Returns the results from outside the scope that it uses."""
        last: dict[Step, object] = {}
        for item in scope.items:
            if isinstance(item, Scope):
                used = self._lifetimes(item).union(self._carries[item.loop].values() if item.loop else ())
            else:
                step = item if isinstance(item, Step) else item.step
                used = {step, *step.operands.values(), *(step.summed.values() if item is step else ())}
                used.update([step.into] if step.into else [])
            last.update(dict.fromkeys(used, item))
        for step in sorted((step for step in last if step.home is scope), key=self._order.__getitem__):
            scope.releases[last[step]].append(step)
        return {step for step in last if step.home is not scope}

    @cached_property
    def _order(self) -> dict[Step, int]:
        return {step: place for place, step in enumerate(self.steps)}

    def _allocate(self, scope: Scope, free: dict[tuple[object, ...], list[Slot]]) -> None:
        def claim(chosen: Format, exact: bool, axes: tuple[str, ...]) -> Slot:
            spare = free[chosen, exact, frozenset(axes)]
            if not spare:
                self.slots.append(Slot(chosen, exact, frozenset(axes)))
                return self.slots[-1]
            return spare.pop()

        def release(slot: Slot | None) -> None:
            if slot:
                free[slot.format, slot.exact, slot.axes].append(slot)

        for item in scope.items:
            ending = list(scope.releases[item])
            if isinstance(item, Scope):
                self._allocate(item, free)
            elif isinstance(item, Finish):
                release(item.step.partial)
            elif isinstance(item, Begin) or not item.is_piecewise:
                step = item.step if isinstance(item, Begin) else item
                if _is_scratch(step):
                    block = step.task.result
                    if (reused := _overwritable(step, ending)) is not None:
                        ending.remove(reused)
                        release(reused.slot)
                    step.slot = claim(block.format, block.exact, block.axes)
                if isinstance(item, Begin) and (partial := _partial(step)) is not None:
                    step.partial = claim(partial.format, partial.exact, partial.axes)
            for step in ending:
                release(step.slot)


def _is_scratch(step: Step) -> bool:
    task = step.task
    return isinstance(task, t.Compute | t.Carry) and not step.into and not task.result.queued


def _overwritable(step: Step, ending: list[Step]) -> Step | None:
    """An operand that each section reads only where it then writes."""
    task = step.task
    if not isinstance(task, t.Compute) or task.reduction:
        return None
    takes = [op.operand for op in task.ops if isinstance(op, t.Take)]
    for used in ending:
        alike = used is not step and used.slot and used.task.block == task.block
        if alike and all(taken.frame == task.result.frame for taken in takes if step.operands[taken.task] is used):
            return used
    return None


def _partial(step: Step) -> Block | None:
    task = step.task
    assert isinstance(task, t.Compute) and task.reduction
    result, reduction = task.result, task.reduction
    is_plain = reduction.is_dot and not task.ops and result.format is reduction.partial
    if not step.merges and is_plain and (task.accumulates or not step.into):
        return None
    return Block(result.frame, reduction.partial, exact=reduction.partial is Format.FP32)
