"""Writes a launch as upstream MLIR, with no trace of any machine: the grid is an `affine.parallel`.

Tiles are tensors and buffers are flat memrefs. A masked access is a `linalg.generic` around a guarded scalar one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Operation, Region, SSAValue

from tilewright.diagnostics import UnsupportedError
from tilewright.frontends.mlir.structured import identity
from tilewright.frontends.mlir.text import Term, Writer, listed, quoted, type_text, typed, types
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Launch
from tilewright.ir.native import NATIVE

_FLOAT_ATOMICS = {"exchange": "assign", "add": "addf", "min": "minnumf", "max": "maxnumf"}
_INTEGER_ATOMICS = {"exchange": "assign", "min": "mins", "max": "maxs", "umin": "minu", "umax": "maxu"}
_INTEGER_ATOMICS |= {name: f"{name}i" for name in ("add", "and", "or", "xor")}


def export(launch: Launch) -> str:
    return _Exporter(launch).function()


class _Exporter(Writer):
    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch, self.ids = launch, [self.fresh(None) for _ in range(3)]
        self.terms: dict[SSAValue, Term] = {}

    def function(self) -> str:
        parameters = []
        for place, (name, value) in enumerate(self.launch.kernel.op.arguments.items()):
            self.terms[value] = Term(
                f"%{name}" if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) else f"%arg-{place}", dtype_of(value)
            )
            kind = f"memref<?x{dtype_of(value)}>" if isinstance(value.type, tw.BufferType) else dtype_of(value)
            parameters.append(f"{self.terms[value]}: {kind}")
        used = {op.primitive.data for op in self.launch.kernel.op.walk() if isinstance(op, tw.ApplyOp)}
        for name in sorted(used & NATIVE.keys()):
            self.line(f"func.func private @{name}({listed(['f32'] * NATIVE[name].arity)}) -> f32")
        with self.region(f"func.func @{quoted(self.launch.kernel.name)}({listed(parameters)})"):
            with self.region(f"affine.parallel ({listed(self.ids)}) = (0, 0, 0) to ({listed(self.launch.grid)})"):
                self._run(self.launch.kernel.op.body, None)
            self.line("return")
        return "\n".join(self.lines) + "\n"

    def _run(self, region: Region, arguments: Sequence[Term] | None) -> list[Term]:
        if arguments is not None:
            self.terms.update(zip(region.block.args, arguments, strict=True))
        *ops, end = region.block.ops
        for op in ops:
            where = tw.location_of(op)
            self.location = f" loc({quoted(where.file)}:{where.line}:{where.column})" if where else ""
            results = self._operation(op, [self.terms[operand] for operand in op.operands])
            self.terms.update(zip(op.results, results, strict=True))
        return [self.terms[operand] for operand in end.operands]

    def _like(self, values: Sequence[SSAValue]) -> list[Term]:
        return [self.fresh(dtype_of(value), shape_of(value)) for value in values]

    def _operation(self, op: Operation, inputs: list[Term]) -> Sequence[Term]:
        dtype, shape = (dtype_of(op.results[0]), shape_of(op.results[0])) if op.results else (None, ())
        match op:
            case tw.ConstantOp():
                return [self.constant(op.number, dtype, shape)]
            case tw.ApplyOp() if op.primitive.data in NATIVE:
                return self.generic(shape, inputs, [dtype], partial(self._call, op.primitive.data))
            case tw.ApplyOp():
                return [self.apply(op.primitive.data, *inputs, dtype=dtype)]
            case tw.ProgramIdOp():
                return [self.convert("arith.index_cast", self.ids[op.axis.value.data], dtype)]
            case tw.GridSizeOp():
                return [self.constant(self.launch.grid[op.axis.value.data], dtype)]
            case tw.IotaOp():
                return self.generic(
                    shape,
                    [],
                    [dtype],
                    lambda: [self.convert("arith.index_cast", self.value("linalg.index 0 : index", None), dtype)],
                )
            case tw.RearrangeOp() if inputs[0].shape:
                pairs = zip(op.dims.get_values(), inputs[0].shape, strict=True)
                return self.generic(
                    shape,
                    inputs,
                    [dtype],
                    lambda x: [x],
                    [f"d{dim}" if size == shape[dim] else "0" for dim, size in pairs],
                )
            case tw.RearrangeOp() | tw.ReshapeOp():
                return [self.reshape(inputs[0], shape)]
            case tw.DotOp():
                return [self._dot(*inputs)]
            case tw.CombiningOp():
                return self._combine(op, inputs)
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
                return self.generic(
                    inputs[1].shape,
                    inputs[1:],
                    [dtype] * len(op.results),
                    lambda *each: self._access(op, inputs[0], *each),
                )
            case tw.AssertOp():
                return self.generic(
                    inputs[0].shape, inputs, [], self._effect(f"cf.assert {{}}, {quoted(op.text.data)}")
                )
            case tw.PrintOp():
                self.line(f"vector.print str {quoted(op.text.data)}")
                for term in inputs:
                    self.generic(term.shape, [term], [], self._effect(f"vector.print {{}} : {term.dtype}"))
                return []
            case tw.ForOp():
                return self._for(op, inputs)
            case tw.WhileOp():
                return self._while(op, inputs)
            case tw.IfOp():
                return self._if(
                    inputs[0],
                    self._like(op.results),
                    lambda: self._run(op.then, []),
                    lambda: self._run(op.otherwise, []),
                )
        raise UnsupportedError(f"`{op.name}` has no counterpart in upstream MLIR", tw.location_of(op))

    def _call(self, function: str, *operands: Term) -> list[Term]:
        return [self.value(f"func.call @{function}({listed(operands)}) : ({types(operands)}) -> f32", DType.F32)]

    def _effect(self, template: str) -> Callable[[Term], list[Term]]:
        def emit(term: Term) -> list[Term]:
            self.line(template.replace("{}", term.name, 1))
            return []

        return emit

    def _if(self, condition: Term, results: list[Term], *arms: Callable[[], Sequence[Term]]) -> list[Term]:
        with self.region(f"scf.if {condition} -> ({types(results)})", results, None):
            self.line(f"scf.yield {typed(arms[0]())}")
        with self.region("} else"):
            self.line(f"scf.yield {typed(arms[1]())}")
        return results

    def _access(
        self, op: Operation, buffer: Term, offset: Term, mask: Term, value: Term, *expected: Term
    ) -> Sequence[Term]:
        def access() -> list[Term]:
            place = f"{buffer}[{self.convert('arith.index_cast', offset, None)}] : memref<?x{buffer.dtype}>"
            if isinstance(op, tw.LoadOp):
                return [self.value(f"memref.load {place}", value.dtype)]
            if isinstance(op, tw.AtomicOp):
                return [self._atomic(op.primitive.data, place, value, expected)]
            self.line(f"memref.store {value}, {place}")
            return []

        def skip() -> list[Term]:
            return [value] if isinstance(op, tw.LoadOp) else [self.constant(0, value.dtype) for _ in op.results]

        if constant_of(op.operands[2]):
            return access()
        return self._if(mask, [self.fresh(value.dtype) for _ in op.results], access, skip)

    def _atomic(self, primitive: str, place: str, value: Term, expected: Sequence[Term]) -> Term:
        assert value.dtype is not None
        if not expected:
            kind = (_FLOAT_ATOMICS if value.dtype.is_float else _INTEGER_ATOMICS)[primitive]
            where, _, memref = place.partition(" : ")
            return self.value(
                f"memref.atomic_rmw {kind} {value}, {where} : ({value.type}, {memref}) -> {value.type}", value.dtype
            )
        result, old = self.fresh(value.dtype), self.fresh(value.dtype)
        with self.region(f"memref.generic_atomic_rmw {place}", [result]):
            self.line(f"^bb0({old}: {old.type}):", ends=False)
            bits = DType(f"i{8 * value.dtype.numpy.itemsize}")
            same = self.apply("eq", *(self.apply("bitcast", each, dtype=bits) for each in (old, *expected)))
            self.line(f"memref.atomic_yield {typed([self.apply('select', same, value, old)])}")
        return result

    def _dot(self, lhs: Term, rhs: Term, addend: Term) -> Term:
        batch = [f"b{dim}" for dim in range(len(lhs.shape) - 2)]
        maps = [
            f"affine_map<({listed([*batch, *'mnk'])}) -> ({listed([*batch, *dims])})>" for dims in ("mk", "kn", "mn")
        ]
        name = {0: "matmul", 1: "batch_matmul"}.get(len(batch), f"contract indexing_maps = [{listed(maps)}]")
        text = f"linalg.{name} ins({typed([lhs, rhs])}) outs({typed([addend])}) -> {addend.type}"
        return self.value(text, addend.dtype, addend.shape)

    def _combine(self, op: tw.CombiningOp, inputs: list[Term]) -> Sequence[Term]:
        axis, shape, (step, *rest) = op.axis.value.data, inputs[0].shape, op.combiner.block.ops
        plain = (
            isinstance(op, tw.ReduceOp)
            and len(rest) == len(inputs) == 1
            and set(step.operands) == set(op.combiner.block.args)
        )
        if not (
            plain
            and isinstance(step, tw.ApplyOp)
            and (neutral := identity(step.primitive.data, dtype_of(step.result))) is not None
        ):
            return self._combine_in_order(op, inputs)
        dtype, kept = inputs[0].dtype, shape[:axis] + shape[axis + 1 :]
        source = self.reshape(inputs[0], shape if kept else (1, *shape))
        initial, result = self.constant(neutral, dtype, kept or [1]), self.fresh(dtype, kept or [1])
        pair = [self.fresh(dtype), self.fresh(dtype)]
        head = f"linalg.reduce ins({typed([source])}) outs({typed([initial])}) dimensions = [{axis if kept else 1}]"
        with self.region(f"{head} ({listed([f'{each}: {each.type}' for each in pair])})", [result]):
            self.line(f"linalg.yield {typed(self._run(op.combiner, pair))}")
        return [self.reshape(result, kept)]

    def _combine_in_order(self, op: tw.CombiningOp, inputs: list[Term]) -> Sequence[Term]:
        """A scan, a slice at a time. A reduction with no known identity is its last slice."""
        axis, shape = op.axis.value.data, inputs[0].shape
        thin, backwards = (*shape[:axis], 1, *shape[axis + 1 :]), isinstance(op, tw.ScanOp) and op.reverse.value.data

        def slicing(index: Term) -> str:
            offsets = [index if dim == axis else 0 for dim in range(len(shape))]
            return f"[{listed(offsets)}] {list(thin)} {[1] * len(shape)}"

        def at(terms: Sequence[Term], index: Term) -> list[Term]:
            texts = (
                f"tensor.extract_slice {t}{slicing(index)} : {t.type} to {type_text(t.dtype, thin)}" for t in terms
            )
            return [self.value(text, term.dtype, thin) for text, term in zip(texts, terms, strict=True)]

        one, last = self.constant(1, None), self.constant(shape[axis] - 1, None)
        counter, carried, results = self.fresh(None), self._like(op.inputs), self._like(op.inputs)
        bounds = f"{self.constant(0, None)} to {last} step {one}"
        with self.region(f"scf.for {counter} = {bounds}{_carrying(carried, inputs)}", results):
            done = self.value(f"arith.subi {last}, {counter} : index", None) if backwards else counter
            place = self.value(f"arith.{'subi' if backwards else 'addi'} {done}, {one} : index", None)
            pairs = at(carried, done) + at(carried, place)
            parts = self.generic(
                thin, pairs, [term.dtype for term in inputs], lambda *each: self._run(op.combiner, each)
            )
            texts = [
                f"tensor.insert_slice {p} into {c}{slicing(place)} : {p.type} into {c.type}"
                for p, c in zip(parts, carried, strict=True)
            ]
            self.line(
                f"scf.yield {typed([self.value(text, c.dtype, shape) for text, c in zip(texts, carried, strict=True)])}"
            )
        if isinstance(op, tw.ScanOp):
            return results
        return [self.reshape(term, shape_of(op.results[0])) for term in at(results, last)]

    def _for(self, op: tw.ForOp, inputs: list[Term]) -> list[Term]:
        """`scf.for` only counts upwards, so any other loop runs over its bounds times the sign of its step."""
        bounds, sign = inputs[:3], None
        if (constant_of(op.step) or 0) <= 0:
            zero, *signs = (self.constant(number, bounds[2].dtype) for number in (0, -1, 1))
            sign = self.apply("select", self.apply("lt", bounds[2], zero), *signs)
            bounds = [self.apply("mul", bound, sign) for bound in bounds]
        (counter, *carried), results = self._like(op.body.block.args), self._like(op.results)
        head = f"scf.for {counter} = {bounds[0]} to {bounds[1]} step {bounds[2]}{_carrying(carried, inputs[3:])}"
        with self.region(f"{head} : {counter.type}", results):
            counter = self.apply("mul", counter, sign) if sign else counter
            self.line(f"scf.yield {typed(self._run(op.body, [counter, *carried]))}")
        return results

    def _while(self, op: tw.WhileOp, initial: list[Term]) -> list[Term]:
        tested, carried, results = (self._like(op.results) for _ in range(3))
        assignments = listed([f"{name} = {value}" for name, value in zip(tested, initial, strict=True)])
        with self.region(f"scf.while ({assignments}) : ({types(results)}) -> ({types(results)})", results, None):
            self.line(f"scf.condition({self._run(op.condition, tested)[0]}) {typed(tested)}")
        with self.region("} do"):
            self.line(f"^bb0({listed([f'{each}: {each.type}' for each in carried])}):", ends=False)
            self.line(f"scf.yield {typed(self._run(op.body, carried))}")
        return results


def _carrying(carried: Sequence[Term], initial: Sequence[Term]) -> str:
    assignments = listed([f"{name} = {value}" for name, value in zip(carried, initial, strict=True)])
    return f" iter_args({assignments}) -> ({types(carried)})" if carried else ""
