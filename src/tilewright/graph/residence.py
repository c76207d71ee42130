"""Decides which intermediates stay in the cores' own memories between the kernels that write and read them, and how."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tilewright.graph.buffers import Buffer
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div

_SHARE = 0.5
"""Of a core's memory. The kernels' own queues get the rest."""


def keep_on_chip(
    steps: Sequence[Collection[Buffer]], pinned: Collection[Buffer], cores: int, local_bytes: int, sharded: bool
) -> tuple[dict[Buffer, str], list[int]]:
    """The buffers to keep, with their layouts, and the bytes of each core that a step must leave to the others'.

    Those that are used most often for the time that they hold their room go first. `pinned` ones stay in DRAM.
    """
    uses: dict[Buffer, list[int]] = {}
    for number, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer.contents is None and buffer not in pinned and buffer.dtype is not DType.I64:
                uses.setdefault(buffer, []).append(number)
    kept, (taken, own) = {}, np.zeros((2, len(steps)), np.int64)
    for buffer, when in sorted(uses.items(), key=lambda item: (item[1][-1] - item[1][0] + 1) / len(item[1])):
        layout, pages = _layout(buffer, cores, sharded)
        room, life = pages * buffer.tile**2 * (2 if buffer.dtype is DType.BF16 else 4), slice(when[0], when[-1] + 1)
        if taken[life].max() + room <= _SHARE * local_bytes:
            kept[buffer] = layout
            taken[life] += room
            own[when] += room
    return kept, (taken - own).tolist()


def _layout(buffer: Buffer, cores: int, sharded: bool) -> tuple[str, int]:
    """With the most tiles that it gives a core.

    Plans deal rows of tiles out to the cores in order. Shards of rows then lie on or near the cores that make and
    read them. That is worth having unless it leaves most cores without a shard, and the rest with all the traffic.
    """
    rows, columns = buffer.tiles
    if sharded and 2 * ceil_div(rows, height := ceil_div(rows, cores)) > cores:
        return "l1-height", height * columns
    return "l1", ceil_div(rows * columns, cores)
