"""The kernel's own faults, which no plan can mend: accesses outside its tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.diagnostics import KernelError
from tilewright.ir.launch import Memory
from tilewright.mesh.check.points import Points, Scalars
from tilewright.mesh.check.runs import Keys, Runs
from tilewright.mesh.footprint import Footprint


def check_kernel(stores: Sequence[Footprint], scalars: Scalars) -> None:
    """Refuse a store that reaches outside its memory, or between the elements of a strided view."""
    for store in stores:
        memory = store.memory
        name = " and ".join(f"`{view.parameter}` of shape {view.shape}" for view in memory.views)
        if (offset := first_outside(store, scalars)) is not None:
            raise KernelError(
                f"this store reaches outside {name}",
                store.location,
                notes=[f"it writes offset {offset:,}, and the tensor's memory has {memory.size:,} elements"],
                hint="add a mask that keeps the store inside the tensor, or check the grid and the strides",
            )
        if (offset := _first_gap(store, scalars)) is not None:
            strides = " and ".join(str(view.strides) for view in memory.views)
            raise KernelError(
                f"this store writes between the elements of {name}",
                store.location,
                notes=[f"it writes offset {offset:,}, which a view with strides {strides} leaves out"],
                hint="add a mask, index with the tensor's own strides, or pass a contiguous tensor",
            )


def first_outside(footprint: Footprint, scalars: Scalars) -> int | None:
    """An offset of the footprint that is outside its memory. None if there is none, or only a run can tell."""
    if footprint.offset is None or (points := Points.of(footprint, scalars)) is None:
        return None
    inside = range(footprint.memory.size)
    if all(bound in inside for bound in points.offset.range(points.ranges)):
        return None
    return next((offset for offset in points.extremes() or () if offset not in inside), None)


def _first_gap(store: Footprint, scalars: Scalars) -> int | None:
    memory = store.memory
    if store.offset is None or _is_solid(memory) or (points := Points.of(store, scalars)) is None:
        return None
    if any(points.fits(view) for view in memory.views):
        return None
    strides = [abs(s) for view in memory.views for s, size in zip(view.strides, view.shape, strict=True) if size > 1]
    keys = Keys(memory.size, min(filter(None, strides), default=1))
    elements = Runs.union(Points.of_view(view).runs(keys) for view in memory.views)
    for lines in points.segments(keys.stride):
        if (key := keys.runs(lines).first_outside(elements)) is not None:
            return keys.offset(key)
    return None


def _is_solid(memory: Memory) -> bool:
    """Whether one view holds every element of the memory."""
    for view in memory.views:
        reach = 1
        for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
            reach += stride * (size - 1) if stride <= reach else 0
        if reach >= memory.size:
            return True
    return False
