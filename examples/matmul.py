"""A matrix product in Triton, written as it would be for a GPU.

tilewright run examples/matmul.py --machine wormhole -- --size 1024 1024 1024
"""

import argparse

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        a = tl.load(a_ptr + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + columns, mask=(k[:, None] < K) & (columns < N), other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + rows * N + columns, acc.to(c_ptr.dtype.element_ty), mask=(rows < M) & (columns < N))


def matmul(a, b, c, block=64):
    """All three are contiguous."""
    (m, k), n = a.shape, b.shape[1]
    matmul_kernel[triton.cdiv(m, block), triton.cdiv(n, block)](a, b, c, m, n, k, BLOCK=block)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=3, default=(1024, 1024, 1024), metavar=("M", "K", "N"))
    m, k, n = parser.parse_args().size
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32).astype(bfloat16) for shape in ((m, k), (k, n)))
    c = np.zeros((m, n), bfloat16)
    matmul(a, b, c)
    if c.any():  # `tilewright plan` leaves it unwritten.
        expected = a.astype(np.float32) @ b.astype(np.float32)
        error = np.linalg.norm(c.astype(np.float32) - expected) / np.linalg.norm(expected)
        print(f"relative error against NumPy: {error:.4f}")


if __name__ == "__main__":
    main()
