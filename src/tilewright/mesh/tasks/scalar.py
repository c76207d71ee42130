"""Writes the scalar code for what neither tile transfers nor the vector unit can do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import cast

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call
from tilewright.mesh import scalar_ops as s
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Node, apply
from tilewright.mesh.analysis.views import Frame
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
    ) -> None:
        self.steps: list[s.Step | Element] = []
        self.nodes: list[Node] = []
        """What the steps compute."""
        self._span, self._computed, self._dense, self._extents = span, computed, dense, extents
        self._names: dict[Node, str] = {}
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"s{self._count}"

    def value(self, node: Node) -> str:
        if node not in self._names:
            task = self._computed(node)
            self._names[node] = self._element(node, task, {}) if task else self.compute(node)
        return self._names[node]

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
                return self._add(lambda name: s.Evaluate(name, node.dtype, index))
            case n.Apply(primitive, operands):
                names = tuple(map(self.value, operands))
                return self._add(lambda name: s.Compute(name, node.dtype, primitive, names))
            case n.Load():
                return self._fetch(node, *self._address(node))
            case n.Store():
                return self._store(node)
        assert isinstance(node, n.Scan)
        return self._scan(node)

    def _add(self, step: Callable[[str], s.Step]) -> str:
        self.steps.append(step(name := self._name()))
        return name

    def _address(self, access: n.Access) -> tuple[str, str]:
        dtype = access.indirect.dtype if access.indirect else DType.I32
        offset: Node = n.Index(access.offset, dtype=dtype, defines=access.defines)
        if access.indirect:
            offset = apply("add", offset, access.indirect) if access.offset != Expr() else access.indirect
        guards = (*access.guards, *access.assumed) if isinstance(access, n.Load) else access.guards
        masks = [mask for mask in (n.all_hold(guards, access) if guards else None, access.mask) if mask]
        mask = apply("and", *masks) if len(masks) == 2 else masks[0] if masks else n.Constant(1, dtype=DType.BOOL)
        return self.value(offset), self.value(mask)

    def _fetch(self, access: n.Access, offset: str, mask: str) -> str:
        other = self.value(n.Constant(access.other if isinstance(access, n.Load) else 0, dtype=access.dtype))
        column, tensor = self._span[1], self._dense(access)
        contiguous = column is not None and n.step_along(access, column) == 1
        return self._add(lambda name: s.Fetch(name, access.dtype, tensor, offset, mask, other, contiguous))

    def _store(self, store: n.Store) -> str:
        """Returns what an atomic found there."""
        (offset, mask), value = self._address(store), self.value(store.value)
        before = self._fetch(store, offset, mask) if store.primitive else value
        if (primitive := store.primitive) and primitive != "exchange":
            operands = (before, value)
            value = self._add(lambda name: s.Compute(name, store.dtype, primitive, operands))
        self.steps.append(s.Deposit(value, self._dense(store), offset, mask))
        return before

    def _scan(self, scan: n.Scan) -> str:
        inputs = tuple(map(self.value, scan.operands))
        sides = [self._name() for _ in range(2 * len(inputs))]
        outer, known, computed = self.steps, self._names, self._computed
        parameters = (found for found in n.reachable(scan.combined) if isinstance(found, n.Parameter))
        self.steps, self._names = [], {parameter: sides[parameter.number] for parameter in parameters}
        self._computed = lambda node: None
        combined = tuple(map(self.value, scan.combined))
        body = cast("tuple[s.Literal | s.Compute | s.Evaluate, ...]", tuple(self.steps))
        self.steps, self._names, self._computed = outer, known, computed
        names, dtypes = tuple(self._name() for _ in inputs), tuple(operand.dtype for operand in scan.operands)
        left, right = tuple(sides[: len(inputs)]), tuple(sides[len(inputs) :])
        self.steps.append(s.Accumulate(names, dtypes, inputs, left, right, body, combined))
        return names[scan.number]
