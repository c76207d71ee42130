"""The reference interpreter: what a launch means, in NumPy. Every target is judged against it.

Programs run in batches, in lockstep, like the lanes of a vector unit. A value is an array with one dimension for the
batch and then the tile's own, any of which has size 1 where the value does not vary along it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.ir import Operation, Region, SSAValue

from tilewright.diagnostics import InputError, KernelError, UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, location_of, shape_of
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.launch import Launch
from tilewright.ir.memory import Buffer
from tilewright.ir.primitives import evaluate
from tilewright.watchdog import Trip, Watchdog

MAX_PROGRAMS = 1 << 26
MAX_NESTED_TRIPS = 1 << 30
"""Of a `for` loop, times those of the `for` loops round it."""

_BATCH_ELEMENTS = 1 << 17  # Large enough to hide Python's overhead, small enough to stay in cache.
_EVERY_LANE = np.ones(1, np.bool_)


def interpret(launch: Launch, programs: Array | None = None) -> None:
    """Run a launch, or only some of its programs. Its arguments change only if the whole of it succeeds."""
    if not launch.has_contents:
        raise InputError("a tensor without contents cannot be computed on", launch.kernel.location, hint="pass arrays")
    if programs is None and (count := math.prod(launch.grid)) > MAX_PROGRAMS:
        message = f"the grid has {count:,} programs, and the reference interpreter's limit is {MAX_PROGRAMS:,}"
        raise UnsupportedError(message, launch.kernel.location, hint="check the grid, or use a smaller problem")
    parameters = launch.kernel.op.arguments
    values = {parameters[name]: filled(number, parameters[name]) for name, number in launch.scalars.items()}
    working = {memory: launch.contents(memory) for memory in launch.memories}
    working |= {memory: data.copy() for memory, data in working.items() if memory.written}
    buffers = {parameters[view.parameter]: Buffer(working[m], view) for m in launch.memories for view in m.views}
    programs, size = np.arange(math.prod(launch.grid)) if programs is None else programs, _batch_size(launch)
    watchdog = Watchdog()
    with np.errstate(all="ignore"):
        for loops in watchdog.trips((), "grid", launch.kernel.location, -(-len(programs) // size)):
            places = np.unravel_index(programs[loops[0].done * size :][:size], launch.grid, order="F")
            ids = [axis.astype(np.int32) for axis in places]
            Batch(launch.grid, ids, buffers, values, watchdog, loops).run(launch.kernel.op.body)
    for memory, data in working.items():
        if memory.written:
            launch.contents(memory)[:] = data


def _batch_size(launch: Launch) -> int:
    """Programs that might see each other's effects run one at a time, in the grid's order."""
    ops, parameters = list(launch.kernel.op.walk()), launch.kernel.op.arguments
    written = {parameters[view.parameter] for memory in launch.memories if memory.written for view in memory.views}
    if any(
        isinstance(op, tw.AtomicOp | tw.PrintOp) or (isinstance(op, tw.LoadOp) and op.buffer in written) for op in ops
    ):
        return 1
    largest = max((math.prod(shape_of(result)) for op in ops for result in op.results), default=1)
    return max(1, _BATCH_ELEMENTS // largest)


def filled(number: float, like: SSAValue) -> Array:
    return np.full((1,) * (1 + len(shape_of(like))), number).astype(dtype_of(like).numpy)


def _whole(array: Array, like: SSAValue) -> Array:
    return np.broadcast_to(array, (len(array), *shape_of(like)))


def _per_lane(lanes: Array, like: Array) -> Array:
    return lanes.reshape(-1, *[1] * (like.ndim - 1))


def _merge(lanes: Array, chosen: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    if lanes.all():
        return list(chosen)
    return [np.where(_per_lane(lanes, a), a, b) for a, b in zip(chosen, others, strict=True)]


@dataclass
class Batch:
    grid: tuple[int, int, int]
    ids: Sequence[Array]
    buffers: dict[SSAValue, Buffer]
    values: dict[SSAValue, Array]
    watchdog: Watchdog
    loops: tuple[Trip, ...] = ()
    """Those that lead here."""
    active: Array = field(default_factory=lambda: _EVERY_LANE)
    """The programs that have taken the branches and loops that lead here. Only they have effects."""

    def run(self, region: Region, arguments: Sequence[Array] = (), lanes: Array | None = None) -> list[Array]:
        """Run a region in some of the lanes, and return what it yields."""
        values, outer = self.values, self.active
        self.active = outer if lanes is None else lanes
        values.update(zip(region.block.args, arguments, strict=False))
        *ops, end = region.block.ops
        for op in ops:
            operands = [values[operand] for operand in op.operands if operand not in self.buffers]
            values.update(zip(op.results, self.execute(op, operands), strict=True))
        self.active = outer
        return [values[operand] for operand in end.operands]

    def execute(self, op: Operation, operands: list[Array]) -> Sequence[Array]:
        match op:
            case tw.ApplyOp():
                return [evaluate(op.primitive.data, operands, dtype_of(op.result))]
            case tw.RearrangeOp():
                return [rearranged(operands[0], op.dims.get_values(), len(shape_of(op.result)))]
            case tw.ConstantOp():
                return [filled(op.number, op.result)]
            case tw.LoadOp():
                offsets, mask, other = operands
                return [self.buffers[op.buffer].load(offsets, mask, other)]
            case tw.StoreOp():
                _, chosen = self._masked(op, operands)
                self.buffers[op.buffer].store(op, *chosen)
                return []
            case tw.AtomicOp():
                mask, chosen = self._masked(op, operands)
                found = np.zeros(mask.shape, dtype_of(op.result).numpy)
                found[mask] = self.buffers[op.buffer].update(op, *chosen)
                return [found]
            case tw.DotOp():
                return [_dot(_whole(operands[0], op.lhs), _whole(operands[1], op.rhs), operands[2])]
            case tw.ProgramIdOp():
                return [self.ids[op.axis.value.data]]
            case tw.GridSizeOp():
                return [filled(self.grid[op.axis.value.data], op.result)]
            case tw.IotaOp():
                return [np.arange(shape_of(op.result)[0], dtype=np.int32)[None]]
            case tw.ReshapeOp():
                return [_whole(operands[0], op.input).reshape(-1, *shape_of(op.result))]
            case tw.CombiningOp():
                return self._combine_along_axis(op, operands)
            case tw.ForOp():
                return self._for(op, operands)
            case tw.WhileOp():
                return self._while(op, operands)
            case tw.IfOp():
                return self._if(op, operands[0])
            case tw.AssertOp():
                self._assert(op, _whole(operands[0], op.condition))
                return []
            case tw.PrintOp():
                self._print(op, operands)
                return []
        raise AssertionError(f"the interpreter lacks {op.name}")

    def _masked(self, op: tw.StoreOp | tw.AtomicOp, operands: Sequence[Array]) -> tuple[Array, list[Array]]:
        """The mask of an effect, and the offsets and values that pass it."""
        offsets, mask, *values = operands
        mask = _whole(mask & _per_lane(self.active, mask), op.mask)
        mask, *rest = np.broadcast_arrays(mask, offsets, *values)
        return mask, [array.ravel() for array in rest] if mask.all() else [array[mask] for array in rest]

    def _if(self, op: tw.IfOp, condition: Array) -> list[Array]:
        taken, passed = self.active & condition, self.active & ~condition
        if not (taken.any() and passed.any()):
            return self.run(op.then if taken.any() else op.otherwise)
        return _merge(condition, self.run(op.then, (), taken), self.run(op.otherwise, (), passed))

    def _for(self, op: tw.ForOp, operands: list[Array]) -> list[Array]:
        (start, stop, step), carried = (bound.astype(np.int64) for bound in operands[:3]), operands[3:]
        if (self.active & (step == 0)).any():
            raise KernelError("this loop's step is zero, so it never ends", location_of(op), hint="check the step")
        trips = -((start - stop) // step) * self.active
        most = int(trips.max())
        if (repeats := most * math.prod(each.total or 1 for each in self.loops[1:])) > MAX_NESTED_TRIPS:
            message = f"this loop makes {repeats:,} trips in all, and the limit is {MAX_NESTED_TRIPS:,}"
            raise UnsupportedError(message, location_of(op), hint="check its bounds, or use a smaller problem")
        for trip in self._trips(op, most):
            counter, lanes = (start + trip * step).astype(operands[0].dtype), trip < trips
            carried = _merge(lanes, self.run(op.body, [counter, *carried], lanes), carried)
        return carried

    def _while(self, op: tw.WhileOp, carried: list[Array]) -> list[Array]:
        lanes = self.active
        for _ in self._trips(op, None):
            lanes = lanes & self.run(op.condition, carried, lanes)[0]
            if not lanes.any():
                break
            carried = _merge(lanes, self.run(op.body, carried, lanes), carried)
        return carried

    def _trips(self, op: Operation, total: int | None) -> Iterator[int]:
        around = self.loops
        try:
            for loops in self.watchdog.trips(around, op, location_of(op), total):
                self.loops = loops
                yield loops[-1].done
        finally:
            self.loops = around

    def _combine_along_axis(self, op: tw.CombiningOp, operands: list[Array]) -> list[Array]:
        axis, shape = 1 + op.axis.value.data, (len(self.ids[0]), *shape_of(op.inputs[0]))
        rows = [np.moveaxis(np.broadcast_to(array, shape), axis, -1) for array in operands]
        if isinstance(op, tw.ScanOp):
            direction = -1 if op.reverse.value.data else 1
            rows = self._scan(op, [row[..., ::direction].copy() for row in rows])
            return [np.moveaxis(row[..., ::direction], -1, axis) for row in rows]
        while (length := rows[0].shape[-1]) > 1:
            pairs = self._combine(op, [row[..., : length - 1 : 2] for row in rows], [row[..., 1::2] for row in rows])
            if length % 2:
                pairs = [np.concatenate([pair, row[..., -1:]], -1) for pair, row in zip(pairs, rows, strict=True)]
            rows = pairs
        return [row[..., 0] for row in rows]

    def _scan(self, op: tw.ScanOp, rows: list[Array]) -> list[Array]:
        """Hillis and Steele's scan: each step doubles the span that every element has combined."""
        for span in (1 << power for power in range((rows[0].shape[-1] - 1).bit_length())):
            combined = self._combine(op, [row[..., :-span] for row in rows], [row[..., span:] for row in rows])
            for row, tail in zip(rows, combined, strict=True):
                row[..., span:] = tail
        return rows

    def _combine(self, op: tw.CombiningOp, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        """Run the combiner with one lane for each pair of elements."""
        shape, count = left[0].shape, left[0].size

        def spread(array: Array) -> Array:
            return array if len(array) == 1 else array.repeat(count // len(array), 0)

        outer = {value for inner in op.combiner.walk() for value in inner.operands if value in self.values}
        pairs = replace(
            self,
            ids=[np.broadcast_to(np.int32(0), count)],
            values={value: spread(self.values[value]) for value in outer},
            active=spread(self.active),
        )
        results = pairs.run(op.combiner, [array.flatten() for array in (*left, *right)])
        return [np.broadcast_to(result, count).reshape(shape) for result in results]

    def _program(self, lane: int) -> tuple[int, ...]:
        return tuple(int(axis[lane]) for axis in self.ids)

    def _assert(self, op: tw.AssertOp, holds: Array) -> None:
        if len(failures := np.argwhere(_per_lane(self.active, holds) & ~holds)):
            lane, *element = failures[0].tolist()
            raise KernelError(
                f"an assertion failed: {op.text.data}" if op.text.data else "an assertion failed",
                location_of(op),
                notes=[f"in program {self._program(lane)}" + (f", at element {tuple(element)}" if element else "")],
                hint="check the arguments against what the kernel asserts",
            )

    def _print(self, op: tw.PrintOp, operands: Sequence[Array]) -> None:
        """One line for each element, as on a GPU."""
        start = f"pid {self._program(0)}"
        if not operands:
            print(f"{start}{op.text.data}")
        for place, (array, value) in enumerate(zip(operands, op.inputs, strict=True)):
            label = op.text.data + (f"(operand {place}) " if len(operands) > 1 else "")
            for index, number in np.ndenumerate(_whole(array, value)[0]):
                if op.hex.value.data:
                    text = f"0x{int(number.view(f'u{array.itemsize}')):0{2 * array.itemsize}x}"
                else:
                    text = f"{float(number):f}" if dtype_of(value).is_float else str(int(number))
                print(f"{start} idx ({', '.join(map(str, index))}){label}{text}")


def rearranged(array: Array, dims: Sequence[int], rank: int) -> Array:
    ordered = array.transpose(0, *(1 + dims.index(dim) for dim in sorted(dims)))
    return ordered[(slice(None), *(slice(None) if dim in dims else None for dim in range(rank)))]


def _dot(lhs: Array, rhs: Array, addend: Array) -> Array:
    if DType.of(addend.dtype).is_float:
        wide = np.float64 if addend.itemsize == 8 else np.float32
        product = lhs.astype(wide, order="C", copy=False) @ rhs.astype(wide, order="C", copy=False)
        return np.asarray(product + addend.astype(wide, copy=False)).astype(addend.dtype, copy=False)
    # Doubles hold sums of narrow products exactly, and BLAS multiplies them far faster than NumPy does integers.
    exact = np.float64 if lhs.itemsize <= 2 else np.int64
    return np.asarray(addend + (lhs.astype(exact) @ rhs.astype(exact)).astype(np.int64)).astype(addend.dtype)
