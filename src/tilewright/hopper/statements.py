"""Writes a kernel's operations as Gluon, in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Operation, Region, SSAValue

from tilewright.hopper import layouts
from tilewright.hopper.function import Function, is_deferred, leaves, refuse
from tilewright.hopper.memory import MemoryPlan
from tilewright.hopper.primitives import TYPES, unsigned
from tilewright.hopper.shared import Transfer, drop_barriers, make_barriers, masked, tensor_core_layout
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.tle import dialect as tle

_SPARE_REGISTERS = 80


@dataclass
class Writer:
    function: Function
    memory: MemoryPlan
    pipes: dict[SSAValue, tuple[str, str]] = field(default_factory=dict)
    """Each pipe's barriers: those that say a slot is full, and those that say it is empty."""
    touches: Counter[str | None] = field(default_factory=Counter)
    """How many operations reach each memory that is written."""

    def kernel(self, kernel: tw.KernelOp) -> None:
        for buffer in self.memory.buffers.values():
            buffer.allocate(self.function)
        for op in kernel.walk():
            if isinstance(op, tle.PipeOp) and op.pipe not in self.pipes:
                full, empty = (make_barriers(self.function, op.capacity, n) for n in (1, op.readers.value.data))
                self.pipes[op.pipe] = full, empty
            elif isinstance(op, tle.Access) and (name := self.memory.memory_of(op.buffer)):
                self.touches[name] += 1
        self.region(kernel.body)

    def region(self, region: Region, wanted: Sequence[str] = ()) -> list[str]:
        """Returns variables that hold what it yields, in the `wanted` layouts."""
        *ops, end = region.block.ops
        last = None
        for op in ops:
            if not is_deferred(op):
                if (where := tw.location_of(op)) and last != (last := str(where)):
                    self.function.line(f"# {ascii(last)[1:-1]}")
                self._write(op)
        return [self.function.get(value, layout) for value, layout in zip(end.operands, wanted, strict=True)]

    def _write(self, op: Operation) -> None:
        function, memory = self.function, self.memory
        match op:
            case _ if op in memory.transfers:
                self._transfer(memory.transfers[op])
            case tw.LoadOp() if any(transfer.load is op for transfer in memory.transfers.values()):
                pass
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp() if op.buffer in memory.buffers:
                memory.buffers[op.buffer].access(function, op, memory.reader)
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
                self._access(op)
            case tw.ApplyOp():
                layout = function.home(*op.inputs)
                function.define(op.result, function.expression(op, layout), layout)
            case tw.ReshapeOp():
                name, shape = function.get(op.input, function.home(op.input)), shape_of(op.result)
                text = function.reshape(name, shape_of(op.input), shape, TYPES[dtype_of(op.input)])
                function.define(op.result, text, function.blocked(shape))
            case tw.DotOp():
                self._dot(op)
            case tw.CombiningOp():
                self._combine(op)
            case tw.ForOp() | tw.WhileOp() | tw.IfOp():
                self._control(op)
            case tw.AssertOp():
                function.line(
                    f"gl.device_assert({function.get(op.condition, function.home(op.condition))}, {op.text.data!a})"
                )
            case tle.BlockCopyOp() if op in memory.descriptors:
                self._store_block(op)
            case tle.BlockCopyOp():
                self.region(op.body)
            case tle.PipeOp():
                self._pipe(op)
            case tle.ConcurrentOp():
                self._partitions(op)
            case tle.BarrierOp():
                function.line("gl.barrier()")
            case tw.PrintOp():
                refuse(op, "printing", "use `--machine reference`")
            case _ if not isinstance(op, tle.AllocOp | tle.AsyncOp | tle.StagesOp):
                hint = "Gluon has no separate programs in a cluster, and no grid barrier: use a mesh"
                refuse(op, "a device mesh, with its remote memory, signals and collectives,", hint)

    def _order(self, buffer: SSAValue) -> None:
        """A program's accesses are in order, though different threads may make them."""
        if self.touches[self.memory.memory_of(buffer)] > 1:
            self.function.line("gl.barrier()")

    def _access(self, op: tle.Access) -> None:
        function, layout = self.function, self.function.blocked(shape_of(op.offsets))
        offsets, mask, value, *expected = (function.get(each, layout) for each in op.operands[1:])
        pointers, dtype = f"{function.get(op.buffer)} + {offsets}", dtype_of(op.buffer)
        self._order(op.buffer)
        if isinstance(op, tw.StoreOp):
            return function.line(f"gl.store({pointers}, {value}, {mask})")
        if isinstance(op, tw.LoadOp):
            return function.define(op.result, f"gl.load({pointers}, {mask}, {value}).to({TYPES[dtype]})", layout)
        if expected and not constant_of(op.mask):
            refuse(op, "a compare-and-swap through a pointer into one of several tensors", "name one tensor")
        if (name := op.primitive.data.replace("exchange", "xchg")).startswith("u"):
            pointers = f"{function.get(op.buffer)}.to(gl.pointer_type({unsigned(dtype)})) + {offsets}"
        call = f"{name.removeprefix('u')}({pointers}, {value}, {mask})"
        if expected:
            call = f"cas({pointers}, {expected[0]}, {value})"
        return function.define(op.result, f"gl.atomic_{call}.to({TYPES[dtype]})", layout)

    # Asynchronous copies

    def _transfer(self, transfer: Transfer) -> None:
        function, buffer = self.function, transfer.buffer
        view = buffer.view(function, transfer.store or transfer.load, self.memory.reader)
        if not buffer.stage:
            transfer.barriers = transfer.descriptor and make_barriers(function, 1)
            transfer.issue(function, view, "0")
            if transfer.descriptor:
                function.line(f"mbarrier.wait({transfer.barriers}.index(0), 0)")
                drop_barriers(function, transfer.barriers, 1)
            else:
                function.line("async_copy.commit_group()")
                function.line("async_copy.wait_group(0)")
        if transfer.store is None:
            layout = function.blocked(buffer.shape)
            text = masked(function, transfer.load, f"{view}.load({function.module.layout(layout)})", layout)
            function.define(transfer.load.result, text, layout)

    def _run_ahead(self, loop: tw.ForOp, trip: str) -> None:
        """Start the copies of a trip, if the loop will take it."""
        function, transfers = self.function, self.memory.staged[loop]
        counter = function.let(f"{function.get(loop.start)} + ({trip}) * {function.get(loop.step)}")
        when = function.let(f"{counter} < {function.get(loop.stop)}")
        stage = function.let(f"({trip}) % {transfers[0].buffer.slots}")
        with function.supposing(loop.body.block.args[0], counter):
            for transfer in transfers:
                transfer.issue(function, transfer.buffer.slot(stage), stage, when)
        if not all(transfer.descriptor for transfer in transfers):
            function.line("async_copy.commit_group()")

    def _await_stage(self, loop: tw.ForOp, counter: str) -> None:
        function, transfers = self.function, self.memory.staged[loop]
        trip = function.let(f"(({counter} - {function.get(loop.start)}) // {function.get(loop.step)}).to(gl.int32)")
        count = transfers[0].buffer.slots
        self._run_ahead(loop, f"{trip} + {count - 1}")
        if not all(transfer.descriptor for transfer in transfers):
            function.line(f"async_copy.wait_group({count - 1})")
        for transfer in transfers:
            transfer.buffer.stage = f"{trip} % {count}"
            if transfer.descriptor:
                function.line(f"mbarrier.wait({transfer.barriers}.index({trip} % {count}), {trip} // {count} & 1)")

    def _store_block(self, op: tle.BlockCopyOp) -> None:
        function, descriptor = self.function, self.memory.descriptors[op]
        load = next(inner for inner in op.walk() if isinstance(inner, tw.LoadOp))
        view, corner = descriptor.buffer.view(function, load, self.memory.reader), map(function.get, op.corner)
        function.line("fence_async_shared()")
        function.line("gl.barrier()")
        function.line(f"tma.async_store({descriptor.name}, [{', '.join(corner)}], {view})")
        function.line("tma.store_wait(0, read_only=False)")

    # Products and reductions

    def _dot(self, op: tw.DotOp) -> None:
        if len(shape_of(op.lhs)) > 2 or not dtype_of(op.lhs).is_float:
            refuse(op, "a batched or an integer `tl.dot`", "multiply one pair of floating-point matrices at a time")
        function = self.function
        kind, layout = layouts.instruction(op, function.warps), layouts.accumulator(op, function.warps)
        addend, width = function.get(op.addend, layout), 4 // dtype_of(op.lhs).numpy.itemsize * (kind == "mma")
        if kind == "wgmma":
            lhs, rhs = self._in_shared_memory(op.lhs, op), self._in_shared_memory(op.rhs, op)
            function.line("fence_async_shared()")
            function.line("gl.barrier()")
            return function.define(op.result, f"warpgroup_mma({lhs}, {rhs}, {addend})", layout)
        lhs, rhs = (function.get(op.operands[n], f"gl.DotOperandLayout({n}, {layout}, {width})") for n in (0, 1))
        wide = TYPES[dtype_of(op.result)]
        call = f"mma_v2({lhs}, {rhs}" if kind == "mma" else f"gl.dot_fma({lhs}.to({wide}), {rhs}.to({wide})"
        return function.define(op.result, f"{call}, {addend})", layout)

    def _in_shared_memory(self, value: SSAValue, user: Operation) -> str:
        """The slot that a tile was just read from, if it is still there, or else a new one."""
        function, load = self.function, value.owner
        if isinstance(load, tw.LoadOp) and load.parent is user.parent:
            buffer = self.memory.buffers.get(load.buffer) or self.memory.buffers.get(value)
            is_unmasked = constant_of(load.mask) or (value in self.memory.buffers and constant_of(load.other) == 0)
            if buffer and buffer.suits_tensor_cores and is_unmasked and not _may_change(load, user):
                return buffer.view(function, load, self.memory.reader)
        shape, dtype = shape_of(value), dtype_of(value)
        layout = function.module.layout(tensor_core_layout(shape, dtype))
        tile = function.get(value, function.home(value))
        return function.let(f"gl.allocate_shared_memory({TYPES[dtype]}, {list(shape)}, {layout}, {tile})")

    def _combine(self, op: tw.CombiningOp) -> None:
        function, axis = self.function, op.axis.value.data
        if _captured(op.combiner):
            refuse(op, "a combining function that uses values from outside", "pass them as inputs")
        inner = Function(function.module, function.warps)
        inner.held = {argument: (function.module.name(), "") for argument in op.combiner.block.args}
        parameters = [name for name, _ in inner.held.values()]
        inner.line(f"return {', '.join(replace(self, function=inner).region(op.combiner, [''] * len(op.inputs)))}")
        combiner, layout = inner.finish(function.module.name("combine"), parameters), function.home(*op.inputs)
        inputs = f"({''.join(f'{function.get(value, layout)}, ' for value in op.inputs)}), {axis}, {combiner}"
        if isinstance(op, tw.ScanOp):
            results = function.let(f"gl.associative_scan({inputs}, {bool(op.reverse.value.data)})")
        else:
            results = function.let(f"gl.reduce({inputs})")
            layout = layouts.sliced(layout, [axis]) if shape_of(op.outputs[0]) else ""
        for number, output in enumerate(op.outputs):
            function.define(output, f"{results}[{number}]", layout)

    # Control flow

    def _control(self, op: tw.ForOp | tw.WhileOp | tw.IfOp) -> None:
        function, body = self.function, op.then if isinstance(op, tw.IfOp) else op.body
        wanted = [layouts.carried(value, function.warps) for value in tw.yielded(body)]
        names = [function.module.name() for _ in wanted]
        function.held.update(zip(op.outputs, variables := list(zip(names, wanted, strict=True)), strict=True))
        if isinstance(op, tw.IfOp):
            for heading, side in ((f"if {function.get(op.condition)}", op.then), ("else", op.otherwise)):
                with function.block(heading):
                    function.assign(names, self.region(side, wanted))
            return
        function.assign(names, [function.get(value, layout) for value, layout in zip(op.initial, wanted, strict=True)])
        function.held.update(zip(body.block.args[isinstance(op, tw.ForOp) :], variables, strict=True))
        if isinstance(op, tw.ForOp):
            self._for(op, names, wanted)
            return
        (verdict,) = tw.yielded(op.condition)
        if verdict not in op.condition.block.args:
            refuse(op, "this form of `while`", "carry its condition in a variable")
        with function.block(f"while {names[op.condition.block.args.index(verdict)]}"):
            function.assign(names, self.region(body, wanted))

    def _for(self, op: tw.ForOp, names: Sequence[str], wanted: Sequence[str]) -> None:
        function, transfers = self.function, self.memory.staged.get(op, [])
        for transfer in transfers:
            transfer.barriers = transfer.descriptor and make_barriers(function, transfer.buffer.slots)
        for trip in range(transfers[0].buffer.slots - 1 if transfers else 0):
            self._run_ahead(op, str(trip))
        counter = function.module.name("counter")
        function.held[op.body.block.args[0]] = counter, ""
        with function.block(f"for {counter} in range({', '.join(map(function.get, op.operands[:3]))})"):
            if transfers:
                self._await_stage(op, counter)
            function.assign(names, self.region(op.body, wanted))
        for transfer in transfers:
            if transfer.descriptor:
                drop_barriers(function, transfer.barriers, transfer.buffer.slots)
        if not all(transfer.descriptor for transfer in transfers):
            function.line("async_copy.wait_group(0)")

    def _pipe(self, op: tle.PipeOp) -> None:
        """A barrier's phase flips each time that its slot is used. A new one passes for the phase before its first."""
        function, action, iteration = self.function, op.action.data, self.function.get(op.iteration)
        barrier = f"{self.pipes[op.pipe][action in ('acquire', 'release')]}.index({iteration} % {op.capacity})"
        if action in ("acquire", "wait"):
            function.line(f"mbarrier.wait({barrier}, ({iteration} // {op.capacity} & 1) ^ {int(action == 'acquire')})")
        else:
            function.line("fence_async_shared()")
            function.line("gl.barrier()")
            function.line(f"mbarrier.arrive({barrier})")

    def _partitions(self, op: tle.ConcurrentOp) -> None:
        outer, memory, calls = self.function, self.memory, []
        resources = [each.name for each in memory.buffers.values()]
        resources += [each.name for each in memory.descriptors.values()]
        resources += [name for pair in self.pipes.values() for name in pair]
        for partition in op.partitions:
            inner = Function(outer.module, partition.warps.value.data or outer.warps)
            inner.held = {value: outer.held[value] for value in _captured(partition.body) if value in outer.held}
            if partition.warps.value.data and any(layout for _, layout in inner.held.values()):
                refuse(op, "passing a loaded tile to a worker partition", "pass it in a local buffer")
            parameters = list(dict.fromkeys([*(name for name, _ in inner.held.values()), *resources]))
            replace(self, function=inner).region(partition.body)
            name = inner.finish(outer.module.name("partition"), parameters)
            calls.append(f"({name}, ({''.join(f'{parameter}, ' for parameter in parameters)}))")
        warps = [partition.warps.value.data for partition in op.partitions[1:]]
        registers = [partition.registers.value.data or _SPARE_REGISTERS for partition in op.partitions[1:]]
        outer.line(f"gl.warp_specialize([{', '.join(calls)}], {warps}, {registers})")


def _captured(region: Region) -> list[SSAValue]:
    used = leaves(value for op in region.walk() for value in op.operands)
    return [value for value in used if not region.is_ancestor(value.owner)]


def _may_change(load: tw.LoadOp, user: Operation) -> bool:
    op = load.next_op
    while op is not None and op is not user:
        for inner in op.walk():
            if isinstance(inner, tle.PipeOp) or (isinstance(inner, tw.StoreOp) and inner.buffer is load.buffer):
                return True
        op = op.next_op
    return False
