"""The contents of a tensor on the chip, and their way there and back."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tilewright.ir.dtypes import Array, strided
from tilewright.machine.formats import TILE
from tilewright.mesh.sim.precision import decode, encode
from tilewright.mesh.sim.values.l1 import POISON
from tilewright.mesh.tensors import DeviceTensor


class Pages:
    """A tensor's tiles, and which of their elements the program has written."""

    def __init__(self, tensor: DeviceTensor, contents: Array) -> None:
        self.tensor, self._contents = tensor, contents
        self._padded_shape = (*tensor.shape[:-2], *(count * TILE for count in tensor.page_shape[-2:]))
        self._unpadded = tuple(slice(size) for size in tensor.shape)
        last = tensor.start + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.strides, strict=True))
        self._overhang = max(last + 1 - len(contents), 0) if tensor.pages else 0
        self.written = np.zeros((tensor.pages, TILE, TILE), np.bool_)

    @cached_property
    def tiles(self) -> Array:
        memory = self._contents
        if self._overhang:
            memory = np.concatenate([memory, np.zeros(self._overhang, memory.dtype)])
        matrix = self._view(memory)
        if matrix.shape != self._padded_shape:
            matrix, view = np.zeros(self._padded_shape, memory.dtype), matrix
            matrix[self._unpadded] = view
        rows, columns = self.tensor.page_grid
        tiles = encode(matrix.reshape(rows, TILE, columns, TILE).swapaxes(1, 2).copy(), self.tensor.format)
        if self.tensor.memory.dtype.is_float and not self.tensor.format.is_block and tiles.size:
            # An earlier program may have left anything in the padding, so nothing may count on it.
            height, width = ((size - 1) % TILE + 1 for size in self.tensor.shape[-2:])
            matrices = tiles.reshape(-1, *self.tensor.page_shape[-2:], TILE, TILE)
            matrices[:, -1, :, height:], matrices[:, :, -1, :, width:] = POISON, POISON
        return tiles.reshape(-1, TILE, TILE)

    def commit(self) -> None:
        """Copy the written elements to the caller's memory."""
        if not self.written.any():
            return
        values = self._untilize(decode(self.tiles, self.tensor.format).astype(self._contents.dtype, copy=False))
        if not self._overhang:
            np.copyto(self._view(self._contents), values, where=self.written.all() or self._untilize(self.written))
            return
        size = len(self._contents)
        flat, written = (np.zeros(size + self._overhang, dtype) for dtype in (values.dtype, np.bool_))
        self._view(flat)[...], self._view(written)[...] = values, self._untilize(self.written)
        np.copyto(self._contents, flat[:size], where=written[:size])

    def addresses(self, offsets: Array) -> Array:
        """Where the elements at flat offsets of a dense tensor lie among all the elements of its tiles."""
        return self._addresses.take(offsets, mode="clip")

    @cached_property
    def _addresses(self) -> Array:
        count = self.written.size
        return self._untilize(np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)).ravel()

    def owns(self, offsets: Array) -> Array:
        """Whether each offset is that of an element of an argument, and not outside them all or in a gap."""
        inside: Array = (offsets >= 0) & (offsets < len(self._contents))
        return inside & self._owned[np.where(inside, offsets, -1)]

    @cached_property
    def _owned(self) -> Array:
        owned = np.zeros(len(self._contents) + 1, np.bool_)
        for view in self.tensor.memory.views:
            strided(owned, view.start, view.shape, view.strides)[...] = True
        return owned

    def _view(self, memory: Array) -> Array:
        return strided(memory, self.tensor.start, self.tensor.shape, self.tensor.strides)

    def _untilize(self, tiles: Array) -> Array:
        matrix = tiles.reshape(*self.tensor.page_grid, TILE, TILE).swapaxes(1, 2)
        return matrix.reshape(self._padded_shape)[self._unpadded]
