"""FlagTree's Triton Language Extensions, on stock Triton. docs/tle.md describes each call.

A call that plain Triton cannot express leaves a marker in TTIR, which `frontends/triton/extensions.py` reads.
"""

import sys

from tilewright.tle import dsa, gpu, raw
from tilewright.tle.clusters import device_mesh, distributed_barrier, remote, shard_id, signal, signal_wait
from tilewright.tle.collectives import (
    B,
    P,
    S,
    ShardedTensor,
    ShardingSpec,
    distributed_dot,
    make_sharded_tensor,
    reshard,
    sharding,
)
from tilewright.tle.pipes import pipe
from tilewright.tle.tiles import cumsum, extract_tile, insert_tile, load

__all__ = [
    "B",
    "P",
    "S",
    "ShardedTensor",
    "ShardingSpec",
    "cumsum",
    "device_mesh",
    "distributed_barrier",
    "distributed_dot",
    "dsa",
    "extract_tile",
    "gpu",
    "insert_tile",
    "load",
    "make_sharded_tensor",
    "pipe",
    "raw",
    "remote",
    "reshard",
    "shard_id",
    "sharding",
    "signal",
    "signal_wait",
]

language = distributed = sys.modules[__name__]
"""FlagTree has these calls in `tle.language`, and those for clusters in its `distributed` too."""
