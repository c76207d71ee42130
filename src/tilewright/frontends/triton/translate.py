"""Translates TTIR to the `tw` dialect. This module follows the control flow, and leaves the rest to `rules`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Block, Region, SSAValue
from xdsl.traits import Pure

from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton import arithmetic, debugging, memory, tiles  # noqa: F401 (they fill the table of rules)
from tilewright.frontends.triton.addresses import Addressed, pointer_at
from tilewright.frontends.triton.extensions import Markers, is_marker, note_hint, note_stages
from tilewright.frontends.triton.pointers import Value, buffers_of, flatten, join, start_of, unflatten
from tilewright.frontends.triton.rules import RULES
from tilewright.frontends.triton.ttir import Body, Name, Op, parse_functions, type_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType

_REFUSALS = {
    "tt.ptr_to_int": ("reading a pointer as an integer", "compute with offsets from the start of the tensor"),
    "tt.dot_scaled": ("`tl.dot_scaled`", "apply the scales to the operands, then use `tl.dot`"),
    "tt.map_elementwise": ("`tl.map_elementwise`", "apply the function to whole tiles, with `tl.where` for branches"),
}


@dataclass(frozen=True)
class Source:
    """A TTIR module, with what only the launch knows about its parameters."""

    ttir: str
    parameters: tuple[str, ...]
    pad_with_nan: frozenset[str]
    """The descriptors among the parameters that do."""
    addressed: tuple[Addressed, ...]
    """The tensors that are reached by address. Their parameters follow TTIR's own."""


def translate(source: Source) -> tw.KernelOp:
    functions = parse_functions(source.ttir)
    name, function = next(iter(functions.items()))
    kernel = tw.KernelOp(name, source.parameters, Region(body := Block()))
    kernel.location = function.location or UnknownLoc()
    builder = Builder(body, kernel.location)
    try:
        arguments = _declare(builder, function, source)
        locate = partial(pointer_at, hidden=body.args[len(arguments) :], tensors=source.addressed)
        _Function(builder, functions, locate, Markers(body)).run(function.regions[0], arguments)
    except Refusal as refusal:
        raise refusal.at(tw.location_of(kernel)) from None
    builder.location = kernel.location
    builder.insert(tw.YieldOp())
    return kernel


def _declare(builder: Builder, function: Op, source: Source) -> list[Value]:
    """Give the kernel its parameters. Triton passes a descriptor's shape and strides right after it."""
    kinds = [type_of(argument) for argument in function.regions[0][0].args]
    types = [(kind.dtype, kind.is_pointer or kind.is_descriptor) for kind in kinds]
    for tensor in source.addressed:
        types += [(tensor.dtype, True), (DType.I64, False), (DType.I64, False)]
    for place, (dtype, is_buffer) in enumerate(types):
        builder.block.insert_arg(tw.BufferType(tw.value_type(dtype)) if is_buffer else tw.value_type(dtype), place)
    values: list[Value] = []
    for kind, name, argument in zip(kinds, source.parameters, builder.block.args, strict=False):
        if kind.is_descriptor:
            extents = builder.block.args[argument.index + 1 :][: 2 * len(kind.shape)]
            base = start_of(builder, argument)
            values.append(memory.describe(builder, base, extents, pads_with_nan=name in source.pad_with_nan))
        else:
            values.append(start_of(builder, argument) if kind.is_pointer else argument)
    return values


@dataclass
class _Function:
    """One call of a TTIR function, inlined where the builder stands."""

    builder: Builder
    functions: Mapping[str, Op]
    locate: Callable[[Builder, Op, SSAValue], Value]
    """Makes a pointer from an address."""
    markers: Markers
    calls: tuple[Op, ...] = ()
    values: dict[Name, Value] = field(default_factory=dict)
    postdominators: dict[Body, list[Body]] = field(default_factory=dict)

    def run(self, region: Sequence[Body], arguments: Sequence[Value]) -> list[Value]:
        """Translate a region. Returns what it returns or yields."""
        return self._follow(region[0], arguments, None)

    def _follow(self, block: Body, arguments: Sequence[Value], stop: Body | None) -> list[Value]:
        """Translate from `block` up to `stop`, or to a return, and give the values passed to it.

        Triton branches only to return early, so the blocks form no cycle.
        """
        while block is not stop:
            self.values.update(zip(block.args, arguments, strict=True))
            *ops, end = block.ops
            for op in ops:
                self._translate(op)
            arguments = [self.values[operand] for operand in end.operands]
            if len(end.successors) == 2:
                meeting = next(iter(self._postdominators(block)[1:]), None)
                arguments = self._branch(end, arguments, meeting)
                if meeting is None:
                    break
                block = meeting
            elif end.successors:
                block = end.successors[0]
            else:
                break
        return list(arguments)

    def _postdominators(self, block: Body) -> list[Body]:
        """The blocks on every path from this one to a return, nearest first."""
        if block not in self.postdominators:
            paths = [self._postdominators(successor) for successor in block.ops[-1].successors] or [[]]
            self.postdominators[block] = [block, *(later for later in paths[0] if later in paths[-1])]
        return self.postdominators[block]

    def _translate(self, op: Op) -> None:
        around = self.builder.location
        self.builder.location = op.location or around
        try:
            results = self._dispatch(op, [self.values[operand] for operand in op.operands])
        except Refusal as refusal:
            raise refusal.at(tw.source_location(self.builder.location)) from None
        note_hint(self.builder, op, results)
        self.builder.location = around
        self.values.update(zip(op.results, results, strict=True))

    def _dispatch(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        match name := op.name:
            case "scf.for":
                return self._for(op, _plain(operands[:3]), operands[3:])
            case "scf.while":
                return self._while(op, operands)
            case "scf.if":
                return self._choose(operands[0], lambda side: self.run(r, []) if (r := op.regions[side]) else [])
            case "tt.reduce" | "tt.scan":
                return self._combine(op, _plain(operands))
            case "tt.call":
                callee = self.functions[op.attributes["callee"]]
                inlined = _Function(self.builder, self.functions, self.locate, self.markers, (*self.calls, op))
                return inlined.run(callee.regions[0], operands)
            case _ if is_marker(op):
                return [self.markers.translate(self.builder, op, operands, self.calls)]
            case "tt.int_to_ptr":
                return [self.locate(self.builder, op, _plain(operands)[0])]
            case _ if name in RULES:
                results = RULES[name](self.builder, op, *operands)
                return results if isinstance(results, Sequence) else [] if results is None else [results]
        raise Refusal(*_REFUSALS.get(name, (f"the operation `{name}`", "docs/triton.md lists what kernels may use")))

    def _branch(self, op: Op, operands: Sequence[Value], meeting: Body | None) -> list[Value]:
        split = 1 + len(op.successors[0].args)
        passed = operands[1:split], operands[split:]
        self.builder.location = op.location or self.builder.location
        return self._choose(operands[0], lambda side: self._follow(op.successors[side], passed[side], meeting))

    def _choose(self, condition: Value, translate_side: Callable[[int], list[Value]]) -> list[Value]:
        assert isinstance(condition, SSAValue)
        blocks, sides = (Block(), Block()), []
        for side, block in enumerate(blocks):
            with self.builder.inside(block):
                sides.append(translate_side(side))
        forms = [join(*pair) for pair in zip(*sides, strict=True)]
        then, otherwise = (self._finish(block, values, forms) for block, values in zip(blocks, sides, strict=True))
        types = [value.type for value in tw.yielded(then)]
        return unflatten(self.builder.insert(tw.IfOp(condition, types, then, otherwise)).outputs, forms)

    def _finish(self, block: Block, values: Sequence[Value], forms: Sequence[Value]) -> Region:
        with self.builder.inside(block):
            self.builder.insert(tw.YieldOp(flatten(self.builder, values, forms)))
        return Region(block)

    def _loop_body(
        self, counter: Sequence[SSAValue], initial: Sequence[Value], step: Callable[[list[Value]], list[Value]]
    ) -> tuple[list[SSAValue], Region, list[Value]]:
        """A loop's flat initial values, its body and the forms it carries.

        The body is translated again if a carried pointer turns out to move to another buffer.
        """
        forms = list(initial)
        while True:
            flat = flatten(self.builder, initial, forms)
            block = Block(arg_types=[value.type for value in (*counter, *flat)])
            with self.builder.inside(block):
                following = step([*block.args[: len(counter)], *unflatten(block.args[len(counter) :], forms)])
            joined = [join(*pair) for pair in zip(forms, following, strict=True)]
            if list(map(buffers_of, joined)) == list(map(buffers_of, forms)):
                return flat, self._finish(block, following, forms), forms
            block.drop_all_references()
            forms = joined

    def _for(self, op: Op, bounds: Sequence[SSAValue], initial: Sequence[Value]) -> list[Value]:
        def trip(arguments: list[Value]) -> list[Value]:
            note_stages(self.builder, op)
            return self.run(op.regions[0], arguments)

        start, stop, step = bounds
        flat, body, forms = self._loop_body([start], initial, trip)
        return unflatten(self.builder.insert(tw.ForOp(start, stop, step, flat, body)).outputs, forms)

    def _while(self, op: Op, initial: Sequence[Value]) -> list[Value]:
        """MLIR's first region both tests and computes what the body takes, so it runs ahead of each trip.

        The loop carries the verdict with those values, and its own condition only reads the verdict.
        """
        test, rest = op.regions
        first = self.run(test, initial)
        flat, body, forms = self._loop_body([], first, lambda carried: self.run(test, self.run(rest, carried[1:])))
        block = Block(arg_types=[value.type for value in flat])
        condition = self._finish(block, block.args[:1], block.args[:1])
        return unflatten(self.builder.insert(tw.WhileOp(flat, condition, body)).outputs, forms)[1:]

    def _combine(self, op: Op, inputs: Sequence[SSAValue]) -> Sequence[Value]:
        block = Block(arg_types=[tw.value_type(tw.dtype_of(value)) for value in inputs] * 2)
        with self.builder.inside(block):
            results = self.run(op.regions[0], block.args)
        if not all(
            inner.has_trait(Pure) or isinstance(inner, tw.IfOp | tw.ForOp | tw.WhileOp) for inner in block.walk()
        ):
            raise Refusal("a memory access, assertion or print in a combining function", "move it out of the function")
        combiner, axis = self._finish(block, results, results), op.attributes["axis"]
        if op.name == "tt.reduce":
            return tiles.reduce(self.builder, inputs, axis, combiner)
        return self.builder.insert(tw.ScanOp(inputs, axis, combiner, reverse=bool(op.attributes["reverse"]))).outputs


def _plain(values: Sequence[Value]) -> list[SSAValue]:
    plain = [value for value in values if isinstance(value, SSAValue)]
    if len(plain) < len(values):
        raise Refusal("reducing or scanning pointers", "combine their offsets instead")
    return plain
