"""Whether a run wrote exactly the elements that the kernel writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import Array
from tilewright.machine.formats import TILE
from tilewright.mesh.check.points import Points, Scalars
from tilewright.mesh.check.runs import NOTHING, Keys, Runs, Segments
from tilewright.mesh.footprint import Footprint
from tilewright.mesh.tensors import DeviceTensor


@dataclass(frozen=True)
class Writes:
    """What was written to a tensor: for each entry a page and a mask. Mask 0 is the whole page."""

    tensor: DeviceTensor
    pages: Array
    masks: Array
    intervals: Array
    """By mask and row, the first column and the one past the last."""

    @property
    def keys(self) -> Keys:
        return Keys(self.tensor.memory.size, max(self.tensor.strides[-1], 1))

    def only(self, entries: Array) -> Writes:
        return Writes(self.tensor, self.pages[entries], self.masks[entries], self.intervals)

    def runs(self) -> Runs:
        """The elements written, less the tensor's padding. Whole pages that lie side by side count as one."""
        tensor, cut = self.tensor, self.masks != 0
        *outer, down, across = tensor.page_shape
        whole = np.sort(self.pages[~cut])
        heads = np.flatnonzero((np.diff(whole, prepend=-2) != 1) | (whole % across == 0))
        pages = np.append(whole[heads], self.pages[cut]).astype(np.int64)
        lengths = np.append(np.diff(heads, append=len(whole)), np.ones(cut.sum(), np.int64))
        lines = min(TILE, tensor.shape[-2])
        intervals = self.intervals[np.append(np.zeros(len(heads), np.int32), self.masks[cut]), :lines]
        *leading, row, column = (index[:, None] for index in np.unravel_index(pages, (*outer, down, across)))
        rows = row * TILE + np.arange(lines)
        low = column * TILE + intervals[..., 0]
        high = np.minimum((column + lengths[:, None] - 1) * TILE + intervals[..., 1], tensor.shape[-1])
        first = tensor.start + sum(i * stride for i, stride in zip((*leading, rows, low), tensor.strides, strict=True))
        kept = (low < high) & (rows < tensor.shape[-2])
        return self.keys.runs(Segments(np.asarray(first)[kept], (high - low)[kept], self.keys.stride))


class Stored:
    """The elements of one memory that a kernel's stores write."""

    def __init__(self, stores: Sequence[Footprint], scalars: Scalars, keys: Keys) -> None:
        self._keys = keys
        self._stores = [(store, points) for store in stores if (points := Points.of(store, scalars))]
        self._each = [points.runs(keys) for _, points in self._stores]

    def once(self) -> Runs:
        return Runs.union(self._each)

    def twice(self) -> Runs:
        return Runs.union([Runs.union(self._each, 2), *(points.runs(self._keys, 2) for _, points in self._stores)])

    def check_written(self, written: Runs = NOTHING) -> None:
        for (store, _), runs in zip(self._stores, self._each, strict=True):
            if (key := runs.first_outside(written)) is not None:
                element = f"offset {self._keys.offset(key):,} of `{store.memory.name}`"
                raise CheckError(f"the program leaves out {element}, which this store writes", store.location)
