"""Decides which intermediates stay in the cores' own memories between the kernels that write and read them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tilewright.graph.buffers import Buffer
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div

_SHARE = 0.5
"""Of a core's memory. The kernels' own queues get the rest."""


def keep_on_chip(
    steps: Sequence[Collection[Buffer]], pinned: Collection[Buffer], cores: int, local_bytes: int
) -> tuple[set[Buffer], list[int]]:
    """The buffers to keep, and the bytes of each core that those which a step does not use take meanwhile.

    Those that are used most often for the time that they hold their room go first. `pinned` ones stay in DRAM.
    """
    uses: dict[Buffer, list[int]] = {}
    for number, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer.contents is None and buffer not in pinned and buffer.dtype is not DType.I64:
                uses.setdefault(buffer, []).append(number)
    kept, (taken, own) = set(), np.zeros((2, len(steps)), np.int64)
    for buffer, when in sorted(uses.items(), key=lambda item: (item[1][-1] - item[1][0] + 1) / len(item[1])):
        page = buffer.tile**2 * (2 if buffer.dtype is DType.BF16 else 4)
        room, life = ceil_div(buffer.tiles, cores) * page, slice(when[0], when[-1] + 1)
        if taken[life].max() + room <= _SHARE * local_bytes:
            kept.add(buffer)
            taken[life] += room
            own[when] += room
    return kept, (taken - own).tolist()
