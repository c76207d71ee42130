"""Memory as the reference interpreter sees it: bounds-checked, and a copy until the launch has succeeded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.diagnostics import KernelError
from tilewright.ir.dialect import AtomicOp, StoreOp, dtype_of, location_of
from tilewright.ir.dtypes import Array, strided
from tilewright.ir.launch import View
from tilewright.ir.primitives import evaluate


@dataclass
class Buffer:
    """One tensor parameter. Overlapping tensors share `data`."""

    data: Array
    view: View

    def load(self, offsets: Array, mask: Array, other: Array) -> Array:
        if not mask.any():
            return other
        places = offsets.astype(np.int64, copy=False)
        if self.view.start:
            places = places + self.view.start
        if not self.data.size:
            values = np.zeros(places.shape, self.data.dtype)
        else:
            values = self.data.take(places, mode="clip")
            if (distances := places.view(np.uint64)).max() >= self.data.size:
                values[distances >= self.data.size] = 0
        return values if mask.all() else np.where(mask, values, other)

    def store(self, op: StoreOp, offsets: Array, values: Array) -> None:
        """Store vectors of the elements that the mask let through."""
        self.data[self._places(op, offsets)] = values

    def update(self, op: AtomicOp, offsets: Array, values: Array, expected: Array | None = None) -> Array:
        """Apply an atomic to each element in turn, and return what each found."""
        places, found = self._places(op, offsets), np.empty_like(values)
        for turn in _turns(places):
            old = found[turn] = self.data[places[turn]]
            if expected is not None:
                bits = f"u{old.itemsize}"
                new = np.where(old.view(bits) == expected[turn].view(bits), values[turn], old)
            elif op.primitive.data == "exchange":
                new = values[turn]
            else:
                new = evaluate(op.primitive.data, [old, values[turn]], dtype_of(op.value))
            self.data[places[turn]] = new
        return found

    @cached_property
    def _owned(self) -> Array:
        """Which elements of the memory are this tensor's, between two sentinels that are not."""
        owned = np.zeros(self.data.size + 2, np.bool_)
        strided(owned, 1 + self.view.start, self.view.shape, self.view.strides)[...] = True
        return owned

    def _places(self, op: StoreOp | AtomicOp, offsets: Array) -> Array:
        places = offsets.astype(np.int64) + self.view.start
        inside = self._owned.take(places + 1, mode="clip")
        if inside.all():
            return places
        first, view = inside.argmin(), self.view
        in_gap = self._owned[: max(places[first] + 1, 0)].any() and self._owned[max(places[first] + 1, 0) :].any()
        raise KernelError(
            f"{'a store' if isinstance(op, StoreOp) else 'an atomic'} at offset {offsets[first]} "
            f"is outside `{view.parameter}`",
            location_of(op),
            notes=[f"`{view.parameter}` has shape {view.shape} and strides {view.strides}"],
            hint="that offset lies between the elements of a strided view: index with its strides, or pass a "
            "contiguous tensor"
            if in_gap
            else "mask the elements past the tensor's edge, and check the grid and the strides",
        )


def _turns(places: Array) -> list[Array]:
    """Split accesses into groups that touch no place twice: every place's first access, then every second one, ..."""
    order = np.argsort(places, kind="stable")
    ordered = places[order]
    earlier = np.arange(places.size) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(earlier, kind="stable")], np.cumsum(np.bincount(earlier))[:-1])
