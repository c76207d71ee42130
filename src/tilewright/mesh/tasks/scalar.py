"""Writes the scalar code for what neither tile transfers nor the vector unit can do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import cast

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call
from tilewright.ir.native import NATIVE
from tilewright.machine.formats import FACE
from tilewright.mesh import scalar_ops as s
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Node, apply
from tilewright.mesh.analysis.views import Frame
from tilewright.mesh.analysis.words import words_of
from tilewright.mesh.tasks.graph import Element, Task, origin
from tilewright.mesh.tensors import DeviceTensor

_EVALUATED = (DType.BOOL, DType.I8, DType.I16, DType.I32, DType.I64, DType.F32)


class ScalarWriter:
    """Integer arithmetic and plain loads are done on the spot. `computed` supplies any other value as a block."""

    def __init__(
        self,
        span: Frame,
        computed: Callable[[Node], Task | None],
        dense: Callable[[n.Access], DeviceTensor],
        extents: Mapping[str, int],
        by_lines: n.Access | None,
    ) -> None:
        self._by_lines = by_lines
        self.steps: list[s.Step | Element] = []
        self.nodes: list[Node] = []
        """What the steps compute."""
        self._span, self._computed, self._dense, self._extents = span, computed, dense, extents
        self._names: dict[Node, str] = {}
        self._indices: dict[tuple[Expr, DType], str] = {}
        self._words: dict[str, tuple[str, str]] = {}
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"s{self._count}"

    def value(self, node: Node) -> str:
        if node not in self._names:
            task = self._computed(node)
            self._names[node] = self._element(node, task, {}) if task else self.compute(node)
        return self._names[node]

    def given(self, node: Node, task: Task) -> None:
        """Take a value from this task, and not from wherever it would be easiest."""
        self._names[node] = self._element(node, task, {})

    def _element(self, node: Node, task: Task, moved: Mapping[str, Expr]) -> str:
        def place(axis: str | None) -> Expr:
            if axis and axis in moved:
                return call("max", call("min", moved[axis], self._extents[axis] - 1), 0)
            return Expr.of(axis) - Expr.of(origin(axis)) if axis else Expr()

        self.steps.append(Element(name := self._name(), node.dtype, task, *map(place, task.result.frame)))
        return name

    def relabel(self, node: n.Relabel, operand: Task) -> str:
        self.nodes.append(node)
        return self._element(node, operand, dict(zip(node.over, node.indices, strict=True)))

    def compute(self, node: Node) -> str:
        self.nodes.append(node)
        match node:
            case n.Constant(value):
                return self._add(lambda name: s.Literal(name, node.dtype, value))
            case n.Index(index):
                assert node.dtype in _EVALUATED
                if (key := (index, node.dtype)) not in self._indices:
                    self._indices[key] = self._add(lambda name: s.Evaluate(name, node.dtype, index))
                return self._indices[key]
            case n.Apply(primitive) if primitive in NATIVE:
                message = f"`{NATIVE[primitive].entry}` is for the vector unit, and here it would be scalar code"
                raise UnsupportedError(message, node.location, hint="call it on tiles")
            case n.Apply(primitive, operands):
                return self._apply(primitive, node.dtype, *map(self.value, operands))
            case n.Load():
                return self._fetch(node, *self._address(node))
            case n.Store():
                return self._store(node)
            case n.Word(source, half):
                whole, shift = self.compute(source), self.value(n.Constant(32 * half, dtype=source.dtype))
                return self._apply("cast", node.dtype, self._apply("shr", source.dtype, whole, shift))
            case n.Message(text, values, guards, mask, fails):
                self.steps.append(s.Report(text, tuple(map(self.value, values)), self._mask(node, guards, mask), fails))
                return ""
        assert isinstance(node, n.Scan)
        return self._scan(node)

    def _add(self, step: Callable[[str], s.Step]) -> str:
        self.steps.append(step(name := self._name()))
        return name

    def _apply(self, primitive: str, dtype: DType, *operands: str) -> str:
        return self._add(lambda name: s.Compute(name, dtype, primitive, operands))

    def _mask(self, node: Node, guards: tuple[Expr, ...], mask: Node | None) -> str:
        masks = [part for part in (n.all_hold(guards, node) if guards else None, mask) if part]
        return self.value(apply("and", *masks) if masks[1:] else masks[0] if masks else n.Constant(1, dtype=DType.BOOL))

    def _address(self, access: n.Access) -> tuple[str, str]:
        dtype = access.indirect.dtype if access.indirect else DType.I32
        offset: Node = n.Index(access.offset, dtype=dtype, defines=access.defines)
        if access.indirect:
            offset = apply("add", offset, access.indirect) if access.offset != Expr() else access.indirect
        guards = (*access.guards, *access.assumed) if isinstance(access, n.Load) else access.guards
        return self.value(offset), self._mask(access, guards, access.mask)

    def _fetch(self, access: n.Access, offset: str, mask: str) -> str:
        other = (
            int(access.other)
            if isinstance(access, n.Load) and access.dtype is DType.I64
            else getattr(access, "other", 0)
        )
        step = n.step_along(access, self._span[1]) if self._span[1] else None
        if access.dtype is not DType.I64:
            return self._element_at(access, offset, mask, n.Constant(other, dtype=access.dtype), step)
        low, high = (
            self._element_at(access, place, mask, n.Constant(word, dtype=DType.I32), step and 2 * step)
            for place, word in zip(self._word_offsets(offset), words_of(other), strict=True)
        )
        shifted = self._apply("shl", DType.I64, self._apply("cast", DType.I64, high), self._wide(32))
        return self._apply("or", DType.I64, shifted, self._apply("ucast", DType.I64, low))

    def _element_at(self, access: n.Access, offset: str, mask: str, other: n.Constant, step: int | None) -> str:
        tensor, absent, near = self._dense(access), self.value(other), step is not None and abs(step) < FACE
        pitch = max(abs(step or 0), 1) if near else 1
        return self._add(
            lambda name: s.Fetch(name, other.dtype, tensor, offset, mask, absent, near, pitch, access is self._by_lines)
        )

    def _wide(self, number: int) -> str:
        return self.value(n.Constant(number, dtype=DType.I64))

    def _word_offsets(self, offset: str) -> tuple[str, str]:
        """A 64-bit integer lies in its tensor as two words, the low one first."""
        if offset not in self._words:
            low = self._apply("shl", DType.I64, self._apply("cast", DType.I64, offset), self._wide(1))
            self._words[offset] = low, self._apply("add", DType.I64, low, self._wide(1))
        return self._words[offset]

    def _store(self, store: n.Store) -> str:
        """Returns what an atomic found there."""
        (offset, mask), value = self._address(store), self.value(store.value)
        before = self._fetch(store, offset, mask) if store.primitive else value
        if store.expected:
            bits = next(kind for kind in _EVALUATED[1:] if kind.numpy.itemsize == store.dtype.numpy.itemsize)
            sides = (self._apply("bitcast", bits, side) for side in (before, self.value(store.expected)))
            value = self._apply("select", store.dtype, self._apply("eq", DType.BOOL, *sides), value, before)
        elif store.primitive and store.primitive != "exchange":
            value = self._apply(store.primitive, store.dtype, before, value)
        parts = [(value, offset)]
        if store.dtype is DType.I64:
            halves = (value, self._apply("shr", DType.I64, value, self._wide(32)))
            words = [self._apply("cast", DType.I32, half) for half in halves]
            parts = [*zip(words, self._word_offsets(offset), strict=True)]
        self.steps += [
            s.Deposit(part, self._dense(store), place, mask, store is self._by_lines) for part, place in parts
        ]
        return before

    def _scan(self, scan: n.Scan) -> str:
        inputs = tuple(map(self.value, scan.operands))
        sides = [self._name() for _ in range(2 * len(inputs))]
        outer, known, computed = self.steps, self._names, self._computed
        parameters = (found for found in n.reachable(scan.combined) if isinstance(found, n.Parameter))
        self.steps, self._names = [], {parameter: sides[parameter.number] for parameter in parameters}
        self._computed, self._indices = lambda node: None, {}
        combined = tuple(map(self.value, scan.combined))
        body = cast("tuple[s.Literal | s.Compute | s.Evaluate, ...]", tuple(self.steps))
        self.steps, self._names, self._computed, self._indices = outer, known, computed, {}
        names, dtypes = tuple(self._name() for _ in inputs), tuple(operand.dtype for operand in scan.operands)
        left, right = tuple(sides[: len(inputs)]), tuple(sides[len(inputs) :])
        self.steps.append(s.Accumulate(names, dtypes, inputs, left, right, body, combined))
        return names[scan.number]
