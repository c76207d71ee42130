"""TLE-Lite: a thin matrix product whose inner dimension is split over a cluster, then summed by `reshard`.

tilewright run examples/tle/lite.py
"""

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16

from tilewright import tle

MESH = tle.device_mesh({"block_cluster": [("k", 8)]})


@triton.jit
def split_matmul(a_ptr, b_ptr, c_ptr, N: tl.constexpr, PART: tl.constexpr, mesh: tl.constexpr):
    rows = tl.program_id(0) // 8 * 32 + tl.arange(0, 32)[:, None]
    k, columns = tle.shard_id(mesh, "k") * PART + tl.arange(0, PART), tl.arange(0, N)[None, :]
    a = tle.load(a_ptr + rows * 8 * PART + k[None, :], is_async=True)
    b = tle.load(b_ptr + k[:, None] * N + columns, is_async=True)
    partial = tle.distributed_dot(
        tle.make_sharded_tensor(a, tle.sharding(mesh, split=(tle.B, tle.S("k")))),
        tle.make_sharded_tensor(b, tle.sharding(mesh, split=(tle.S("k"), tle.B))),
    )
    tl.store(c_ptr + rows * N + columns, tle.reshard(partial, tle.sharding(mesh)).handle)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32).astype(bfloat16) for shape in ((64, 2048), (2048, 64)))
    c = np.zeros((64, 64), np.float32)
    split_matmul[2,](a, b, c, 64, 256, MESH)  # The grid counts clusters.
    if c.any():  # `tilewright plan` leaves it unwritten.
        expected = a.astype(np.float32) @ b.astype(np.float32)
        print(f"relative error against NumPy: {np.linalg.norm(c - expected) / np.linalg.norm(expected):.4f}")
