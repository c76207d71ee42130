"""TLE-Struct: a matrix product through local buffers, in a loop with as many stages as its author says.

tilewright run examples/tle/staged.py -- --stages 1 3
tilewright plan examples/tle/staged.py --machine hopper --emit out
"""

import argparse

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16

from tilewright import tle


@triton.jit
def staged_matmul(a_ptr, b_ptr, c_ptr, N, K, STAGES: tl.constexpr):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    a, b = tle.gpu.alloc([128, 64], tl.bfloat16), tle.gpu.alloc([64, 128], tl.bfloat16)
    acc = tl.zeros((128, 128), tl.float32)
    for start in tle.gpu.pipeline(0, K, 64, num_stages=STAGES):
        k = start + tl.arange(0, 64)
        tle.gpu.copy(a_ptr + rows * K + k[None, :], a, [128, 64])
        tle.gpu.copy(b_ptr + k[:, None] * N + columns, b, [64, 128])
        acc = tl.dot(tle.gpu.local_load(a), tle.gpu.local_load(b), acc)
    tl.store(c_ptr + rows * N + columns, acc.to(tl.bfloat16))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiles", type=int, default=8, help="the matrices' side, in tiles of 128")
    parser.add_argument("--stages", type=int, nargs="+", default=[3])
    arguments = parser.parse_args()
    size = 128 * arguments.tiles
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(bfloat16)
    for stages in arguments.stages:
        c = np.zeros((size, size), bfloat16)
        staged_matmul[arguments.tiles, arguments.tiles](a, b, c, size, size, stages, num_warps=8)
        if c.any():  # `tilewright plan` leaves it unwritten.
            expected = a.astype(np.float32) @ b.astype(np.float32)
            error = np.linalg.norm(c.astype(np.float32) - expected) / np.linalg.norm(expected)
            print(f"num_stages={stages}: relative error against NumPy: {error:.4f}")


if __name__ == "__main__":
    main()
