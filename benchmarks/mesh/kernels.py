"""The suites' kernels that are not among the examples, each as a GPU programmer would write it."""

import triton
import triton.language as tl


@triton.jit
def batched_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    batch = tl.program_id(2)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        a = tl.load(a_ptr + (batch * M + rows) * K + k[None, :], (rows < M) & (k[None, :] < K), 0.0)
        b = tl.load(b_ptr + (batch * K + k[:, None]) * N + columns, (k[:, None] < K) & (columns < N), 0.0)
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + (batch * M + rows) * N + columns, acc, (rows < M) & (columns < N))


@triton.jit
def gated_matmul(x_ptr, gate_ptr, up_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr):
    """The first half of a gated MLP: `silu(x @ gate) * (x @ up)`."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    gate, up = tl.zeros((BLOCK, BLOCK), tl.float32), tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + rows * K + k[None, :], rows < M, 0.0)
        gate = tl.dot(x, tl.load(gate_ptr + k[:, None] * N + columns), gate)
        up = tl.dot(x, tl.load(up_ptr + k[:, None] * N + columns), up)
    tl.store(out_ptr + rows * N + columns, gate * tl.sigmoid(gate) * up, rows < M)


@triton.jit
def softmax(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    x = tl.load(x_ptr + at, inside, -float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + at, weights / tl.sum(weights, 0), inside)


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * columns + at, at < columns, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 0) / columns + 1e-6)
    tl.store(
        out_ptr + tl.program_id(0) * columns + at, x * scale * tl.load(weight_ptr + at, at < columns), at < columns
    )
