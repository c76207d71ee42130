"""Orders a task graph into nested loops, and gives each result its place in L1.

Every task runs in the outermost loop that has all it needs, so loads and computations are hoisted as far as they can
go. What a loop over a long axis has used is gone when it ends: a second pass over that axis reads or computes it
again. A softmax needs no second pass: its sums follow the maximum as that grows. A schedule depends on which axes have
loops, but not on the sizes of the blocks.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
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
        return Shape(waves, local & {*looped, *filter(nest.is_open, local)}, nest.bound & shared)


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

    is_open: bool = False
    """Whether its reduction starts before any piece and ends after them all, as it must if a core may have none."""
    is_running: bool = False
    """Whether it is a maximum, or a sum, that a `Rescale` works on."""

    @property
    def is_piecewise(self) -> bool:
        return self.scope is not self.home or bool(self.merges) or self.is_open

    @property
    def ends_in_loop(self) -> bool:
        """Whether the last trip also does what follows the reduction, and writes the result."""
        return self.partial is not None and not self.merges and not self.is_open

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
        if not waves or any(scope.loop or scope.is_uneven for scope in inside):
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
    concludes: bool
    """Whether that still has to be made from the total."""


@dataclass(frozen=True, eq=False)
class Merge:
    """Where cores combine their totals of some reductions, which travel together."""

    steps: tuple[Step, ...]


@dataclass(eq=False)
class Rescale:
    """Where a maximum's result catches up with its total so far, and the sums that follow it shrink to match."""

    rescaling: t.Rescaling
    step: Step
    sums: list[Step]
    is_final: bool
    """Whether this comes after the loop, for the maximum over all the cores."""
    decay: Slot | None = None


@dataclass(eq=False)
class Scope:
    """A loop over the blocks of an axis, or over a counter. The root has neither."""

    axis: str | None = None
    parent: Scope | None = None
    loop: Step | None = None
    """The kernel's own loop, if this is one."""
    is_wave: bool = False
    is_uneven: bool = False
    """Whether it may make fewer trips in some places: it has a limit, or cores share its trips out."""
    items: list[Step | Begin | Finish | Merge | Rescale | Scope] = field(default_factory=list)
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
            is_uneven = (axis in self.shape.split or axis in self.graph.analysis.limits) and not is_wave
            scope = Scope(axis, scope, is_wave=is_wave, is_uneven=is_uneven)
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
        """Reductions over the same axes that do not depend on each other share their loops, and their merges."""
        assert task.reduction
        over, inmost = task.reduction.over, task.reduction.axis
        axes = tuple(sorted(self.shape.streamed.intersection(over), key=lambda axis: axis == inmost))
        merges = tuple(axis for axis in over if axis in self.shape.split)
        rescaling = self._rescaling(task, home)
        siblings = self.graph.siblings(task, self._fixed) if (axes or merges) and not rescaling else []
        group = [task, *(other for other in siblings if other not in home.done and not self._rescaling(other, home))]
        inner, steps, followers = self._open(home, axes), list[Step](), list[Step]()
        for member in [rescaling.peak, *rescaling.sums] if rescaling else group:
            steps.append(step := self._piece(member, inner, home, merges, running=rescaling is not None))
            if rescaling and member is rescaling.peak:
                inner.items.append(Rescale(rescaling, step, followers, is_final=False))
            else:
                followers.append(step)
        self._close(inner, home)
        if rescaling:
            peak = steps[0]
            home.items += [Merge((peak,)), Rescale(rescaling, peak, followers, is_final=True)] if merges else []
            home.items.append(Finish(peak, concludes=not merges))
        parties: dict[object, list[Step]] = defaultdict(list)
        for step in followers if merges else ():
            assert isinstance(step.task, t.Compute) and step.task.reduction
            parties[step.task.reduction.partial, self.graph.is_needed_everywhere(step.task)].append(step)
        home.items += [Merge(tuple(party)) for party in parties.values()]
        for step in followers:
            concludes = (bool(merges) or step.is_open) and _partial(step) is not None
            home.items += [Finish(step, concludes)] if step.is_piecewise else []
        return home.done[task]

    def _piece(self, task: t.Compute, inner: Scope, home: Scope, merges: tuple[str, ...], running: bool) -> Step:
        assert task.reduction
        sides = [side.task for side in task.reduction.operands]
        takes = [op.operand.task for op in task.before if isinstance(op, t.Take)]
        others = {used: self._place(used, home) for used in task.inputs if used not in sides or used in takes}
        step = Step(task, inner, home, others, {side: self._place(side, inner) for side in sides}, merges=merges)
        step.is_open, step.is_running = running or task.reduction.axis in self.graph.analysis.limits, running
        home.items += [Begin(step)] if step.is_piecewise else []
        inner.items.append(step)
        home.done[task] = step
        return step

    def _rescaling(self, task: t.Compute, home: Scope) -> t.Rescaling | None:
        """The one that a reduction takes part in, with just those sums that run in the same loops as their maximum."""
        for found in self.graph.rescalings:
            assert found.peak.reduction
            loops = found.peak.needs - self._fixed
            sums = tuple(total for total in found.sums if total.needs - self._fixed == loops)
            is_long = found.peak.reduction.axis in self.shape.streamed
            if is_long and sums and task in (found.peak, *sums) and found.peak not in home.done:
                return replace(found, sums=sums)
        return None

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
            elif isinstance(item, Merge):
                used = set(item.steps)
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
            elif isinstance(item, Rescale):
                block = item.step.task.result
                item.decay = claim(block.format, block.exact, block.axes)
                release(item.decay)
            elif isinstance(item, Begin) or (isinstance(item, Step) and not item.is_piecewise):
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
    # A total that is merged or rescaled is read again, which neither a queue nor a sum into a carry allows.
    is_reread = step.merges or step.is_running
    if is_plain and (not (result.queued or task.into) if is_reread else task.accumulates or not task.into):
        return None
    return Block(result.frame, reduction.partial, exact=reduction.partial is Format.FP32)
