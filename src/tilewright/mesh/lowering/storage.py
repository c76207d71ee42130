"""The circular buffers and semaphores of a lowered program."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace

from tilewright.diagnostics import Location
from tilewright.ir.index import Expr
from tilewright.machine.formats import Format
from tilewright.mesh.analysis.views import Frame
from tilewright.mesh.assignment import Assignment
from tilewright.mesh.schedule import Schedule, Slot, Step
from tilewright.mesh.tasks.graph import Block, Operand
from tilewright.mesh.tile_ops import Buffer, Tiles


class Storage:
    def __init__(self, assignment: Assignment, schedule: Schedule, pooled: bool) -> None:
        self._assignment, self._pooled = assignment, pooled
        self._kinds: dict[Step, Hashable] = {}
        self._idle: dict[Hashable, list[Buffer]] = defaultdict(list)
        self.buffers: list[Buffer] = []
        self.semaphores: dict[object, int] = {}
        self.queues: dict[Step, Buffer] = {}
        self._shared: dict[str, Buffer] = {}
        # Each format has one arena, so that few of the circular buffers are spent on scratch.
        sizes: Counter[tuple[Format, bool]] = Counter()
        self._bases: dict[Slot, int] = {}
        for slot in schedule.slots:
            self._bases[slot] = sizes[slot.format, slot.exact]
            sizes[slot.format, slot.exact] += assignment.area(slot.axes)
        owners = {(s.format, s.exact): step for step in schedule.steps for s in (step.slot, step.partial) if s}
        self._arenas = {
            (kind, exact): self.add(
                f"scratch_{kind}", kind, tiles, owners[kind, exact].task.location, scratch=True, exact=exact
            )
            for (kind, exact), tiles in sizes.items()
        }

    def add(
        self, name: str, kind: Format, tiles: int, location: Location | None, slots: int = 1, **flags: bool
    ) -> Buffer:
        self.buffers.append(replace(Buffer(len(self.buffers), name, kind, tiles, slots, location=location), **flags))  # type: ignore[arg-type]
        return self.buffers[-1]

    def shared(self, name: str, kind: Format, slots: int = 1, *, scratch: bool = False) -> Buffer:
        """A buffer of one tile that all its users take in turn."""
        if name not in self._shared:
            self._shared[name] = self.add(name, kind, 1, None, slots, scratch=scratch)
        return self._shared[name]

    def queue(self, step: Step, name: str, producer: str, slots: int, *, retained: bool = False) -> Buffer:
        block, where = step.task.result, step.task.location
        tiles = self._assignment.area(block.axes)
        kind = self._kinds[step] = (
            producer,
            block.consumer,
            block.format,
            block.exact,
            tiles,
            name == "elements",
            retained and step,
        )
        if (self._pooled or (slots == 1 and name == "elements")) and self._idle[kind]:
            self.queues[step] = self._idle[kind].pop()
        else:
            self.queues[step] = self.add(name, block.format, tiles, where, slots, exact=block.exact, retained=retained)
        return self.queues[step]

    def release(self, step: Step) -> None:
        """Its result has been popped, so another of the same kind may follow it through the queue."""
        if step in self._kinds:
            self._idle[self._kinds[step]].append(self.queues[step])

    def semaphore(self, use: object) -> int:
        return self.semaphores.setdefault(use, len(self.semaphores))

    def slot_start(self, tiles: Tiles) -> int:
        """The first tile of the scratch slot that these lie in, as strips of it do too."""
        own = (base for slot, base in self._bases.items() if self._arenas[slot.format, slot.exact] is tiles.buffer)
        return max(base for base in own if base <= tiles.base.constant)

    def in_slot(self, slot: Slot, block: Block, frame: Frame) -> Tiles:
        return self.laid_out(self._arenas[slot.format, slot.exact], block, block.frame, frame, self._bases[slot])

    def tiles(self, step: Step, frame: Frame, seen_as: Operand | None = None) -> Tiles:
        """A result's tiles, indexed by the axes of `frame`."""
        step = step.into or step
        block, slot = step.task.result, step.slot
        buffer, base = (self._arenas[slot.format, slot.exact], self._bases[slot]) if slot else (self.queues[step], 0)
        return self.laid_out(buffer, block, seen_as.frame if seen_as else block.frame, frame, base)

    def laid_out(self, buffer: Buffer, block: Block, names: Frame, frame: Frame, base: int = 0) -> Tiles:
        rows, columns = map(self._assignment.tiles, block.frame)
        pitches = dict(zip(names, (1, rows) if block.column_major else (columns, 1), strict=True)) | {None: 0}
        return Tiles(buffer, pitches.get(frame[0], 0), pitches.get(frame[1], 0), Expr(base))
