"""Which elements a nest's loads and stores touch, for the checker and for the floor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilewright.diagnostics import KernelError
from tilewright.ir.index import Expr
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node
from tilewright.mesh.check import first_outside
from tilewright.mesh.footprint import Footprint

_MAY_DISCARD = ("select", "mask", "mul", "and", "or", "min", "max", "minimum", "maximum")


def running(nest: Nest, node: Node) -> list[Expr]:
    """Guards that hold in the trips that the loops around a node make."""
    loops = nest.all(n.Loop)
    around = {loop.counter for loop in loops if node in n.reachable(loop.body)} if isinstance(node, n.Store) else set()
    pending, guards = around | node.free, []
    for loop in loops:
        if loop.counter in pending:
            guards += [Expr.of(loop.counter) - loop.count, -loop.proceeds]
            pending |= loop.count.variables
    return guards


def footprint(nest: Nest, access: n.Access, *more: Expr) -> Footprint:
    guards = (*access.guards, *getattr(access, "assumed", ()), *running(nest, access), *more)
    variables = access.free.union(access.offset.variables, *(guard.variables for guard in guards))
    is_unknown = access.indirect or access.mask or any(define.name in variables for define in nest.all(n.Define))
    extents = {name: extent for name, extent in nest.extents.items() if name in variables}
    return Footprint(access.memory, extents, None if is_unknown else access.offset, guards, access.location)


def check_loads(nest: Nest, scalars: Mapping[str, int | float]) -> None:
    """Refuse a load from outside a tensor whose value is sure to be stored. Any other such load is made safe."""
    for store in nest.all(n.Store):
        if footprint(nest, store).offset is None:
            continue
        for load in _sources(store.value, set()):
            touched = footprint(nest, load, *store.guards, *running(nest, store))
            if (offset := first_outside(touched, scalars)) is not None:
                name = " and ".join(f"`{view.parameter}` of shape {view.shape}" for view in load.memory.views)
                raise KernelError(
                    f"this load reaches outside {name}, and what it finds there is stored",
                    load.location,
                    notes=[f"it reads offset {offset:,}, and the tensor's memory has {load.memory.size:,} elements"],
                    hint="add a mask that keeps the load inside the tensor, or check the sizes and the strides",
                )


def _sources(value: Node, seen: set[Node]) -> Iterator[n.Load]:
    """The loads on which a value depends, whatever the other operands are."""
    if value in seen:
        return
    seen.add(value)
    if isinstance(value, n.Load):
        yield value
    elif isinstance(value, n.Apply | n.Dot | n.Reduce):
        operands = [operand for operand in value.inputs if not isinstance(operand, n.Constant)]
        is_plain = all(isinstance(operand, n.Load) and not (operand.guards or operand.mask) for operand in operands)
        may_discard = isinstance(value, n.Dot) or (isinstance(value, n.Apply) and value.primitive in _MAY_DISCARD)
        if not may_discard or (is_plain and getattr(value, "primitive", "mul") == "mul"):
            for operand in operands:
                yield from _sources(operand, seen)
