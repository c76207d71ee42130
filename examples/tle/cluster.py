"""TLE-Lite's remote memory: each core of a cluster loads one block of each matrix, and reads the rest from its peers.

tilewright run examples/tle/cluster.py -- --side 4
"""

import argparse

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16

from tilewright import tle


@triton.jit
def cannon(a_ptr, b_ptr, c_ptr, mesh: tl.constexpr, SIDE: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tle.shard_id(mesh, "row"), tle.shard_id(mesh, "column")
    at = (row * BLOCK + tl.arange(0, BLOCK)[:, None]) * SIDE * BLOCK + column * BLOCK + tl.arange(0, BLOCK)[None, :]
    a, b = tle.gpu.alloc([BLOCK, BLOCK], tl.bfloat16), tle.gpu.alloc([BLOCK, BLOCK], tl.bfloat16)
    tle.gpu.copy(a_ptr + at, a, [BLOCK, BLOCK])
    tle.gpu.copy(b_ptr + at, b, [BLOCK, BLOCK])
    tle.distributed_barrier(mesh)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(SIDE):
        k = (row + column + step) % SIDE  # No two members read the same block at once.
        lhs, rhs = tle.remote(a, (row, k), scope=mesh), tle.remote(b, (k, column), scope=mesh)
        acc = tl.dot(tle.gpu.local_load(lhs), tle.gpu.local_load(rhs), acc)
    tl.store(c_ptr + at, acc)


def multiply(a, b, side):
    c = np.zeros(a.shape, np.float32)
    mesh = tle.device_mesh({"block_cluster": [("row", side), ("column", side)]})
    cannon[1,](a, b, c, mesh, side, len(a) // side)
    return c


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--side", type=int, default=4, help="of the cluster, whose members take 64 x 64 each")
    side = parser.parse_args().side
    a, b = np.random.default_rng(0).standard_normal((2, 64 * side, 64 * side), np.float32).astype(bfloat16)
    if (c := multiply(a, b, side)).any():  # `tilewright plan` leaves it unwritten.
        expected = a.astype(np.float32) @ b.astype(np.float32)
        print(f"relative error against NumPy: {np.linalg.norm(c - expected) / np.linalg.norm(expected):.4f}")
