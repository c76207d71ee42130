"""TLE-Raw: an activation in Tenstorrent's SFPI, and a recurrence in MLIR's operations.

tilewright run examples/tle/raw.py
"""

import numpy as np
import triton
import triton.language as tl

from tilewright import tle
from tilewright.tle.raw import InOut, Input, arith, dialect, memref, scf

LEAKY = """
sfpi_inline sfpi::vFloat leaky(sfpi::vFloat x) {
    v_if (x < 0.0f) { x = x * 0.125f; }
    v_endif;
    return x;
}
"""


@dialect(name="metalium", code=LEAKY, cycles=192)  # Our guess: six instructions for each of a tile's 32 vectors.
def leaky(x):
    return np.where(x < 0, x * 0.125, x)


@dialect(name="mlir")
def decay(row: InOut["memref<?xf32>"], rate: Input["f32"]):  # noqa: F722, F821
    for i in scf.for_(1, memref.dim(row, 0)):
        earlier = memref.load(row, [arith.subi(i, 1)])
        memref.store(arith.addf(memref.load(row, [i]), arith.mulf(rate, earlier)), row, [i])


@triton.jit
def activate(x_ptr, y_ptr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y_ptr + at, tle.raw.call(leaky, [tl.load(x_ptr + at)]))


@triton.jit
def smooth(x_ptr, y_ptr):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(y_ptr + at, tle.raw.call(decay, [tl.load(x_ptr + at), 0.5]))


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((64, 32), np.float32)
    y, z = np.zeros_like(x), np.zeros_like(x)
    activate[2,](x, y)
    smooth[64,](y, z)
    if z.any():  # `tilewright plan` leaves it unwritten.
        expected = np.maximum(x, x / 8) @ np.triu(0.5 ** (np.arange(32) - np.arange(32)[:, None]))
        print(f"largest error against NumPy: {abs(z - expected).max():.1e}")
