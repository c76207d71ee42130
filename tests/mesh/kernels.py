"""Triton kernels in the styles that people write them."""

import triton
import triton.language as tl


@triton.jit
def grouped_matmul(
    a, b, c, bias, M, N, K, sam, sak, sbk, sbn, scm, scn,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, EPILOGUE: tl.constexpr,
):  # fmt: skip
    """Grouped program order, wrapped offsets and moving pointers."""
    pid, tall, wide = tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN)
    first = pid // (GROUP * wide) * GROUP
    height = min(tall - first, GROUP)
    rows = (first + pid % (GROUP * wide) % height) * BM + tl.arange(0, BM)
    columns = pid % (GROUP * wide) // height * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    a += (rows % M)[:, None] * sam + k[None, :] * sak
    b += k[:, None] * sbk + (columns % N)[None, :] * sbn
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        left = K - step * BK
        acc += tl.dot(tl.load(a, k[None, :] < left, 0.0), tl.load(b, k[:, None] < left, 0.0))
        a += BK * sak
        b += BK * sbk
    if EPILOGUE:
        acc = tl.maximum(acc + tl.load(bias + columns, columns < N)[None, :], 0.0)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * scm + columns[None, :] * scn, acc, inside)


@triton.jit
def batched_matmul(a, b, c, M, N, K, shared, BLOCK: tl.constexpr):
    """Adds to `c` in place. With `shared` at 0, every batch has the same `b`."""
    batch, k = tl.program_id(2), tl.arange(0, BLOCK)
    rows, columns = tl.program_id(0) * BLOCK + k[:, None], tl.program_id(1) * BLOCK + k[None, :]
    inside, c = (rows < M) & (columns < N), c + (batch * M + rows) * N + columns
    acc = tl.load(c, inside).to(tl.float32)
    for start in range(0, K, BLOCK):
        lhs = tl.load(a + (batch * M + rows) * K + start + k[None, :], (rows < M) & (start + k[None, :] < K), 0.0)
        below = start + k[:, None]
        rhs = tl.load(b + batch * shared + below * N + columns, (below < K) & (columns < N), 0.0)
        acc = tl.dot(lhs, rhs, acc)
    tl.store(c, acc, inside)


@triton.jit
def descriptor_matmul(a, b, c, M, N, K, BLOCK: tl.constexpr):
    """`b` is stored transposed."""
    lhs = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BLOCK, BLOCK])
    rhs = tl.make_tensor_descriptor(b, [N, K], [K, 1], [BLOCK, BLOCK])
    out = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BLOCK, BLOCK])
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        acc = tl.dot(lhs.load([row, k]), rhs.load([column, k]).T, acc)
    out.store([row, column], acc.to(c.dtype.element_ty))


@triton.jit
def axpy(x, y, out, scale, size, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at * step, at < size) * scale + tl.load(y + at, at < size), at < size)


@triton.jit
def softmax(x, out, rows, columns, pitch, BLOCK: tl.constexpr):
    """Persistent: each program takes every so many rows."""
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        at = tl.arange(0, BLOCK)
        values = tl.load(x + row * pitch + at, at < columns, -float("inf")).to(tl.float32)
        weights = tl.exp(values - tl.max(values, 0))
        tl.store(out + row * columns + at, weights / tl.sum(weights, 0), at < columns)


@triton.jit
def rms_norm(x, weight, out, scales, columns, BLOCK: tl.constexpr):
    """Two passes over each row, a block at a time."""
    row, squares = tl.program_id(0), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * columns + at, at < columns, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 0) / columns + 1e-6)
    tl.store(scales + row, scale)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * columns + at, at < columns).to(tl.float32)
        tl.store(out + row * columns + at, values * scale * tl.load(weight + at, at < columns), at < columns)


@triton.jit
def row_cumsum(x, out, columns, BLOCK: tl.constexpr):
    at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    tl.store(out + at, tl.cumsum(tl.load(x + at, inside, 0.0).to(tl.float32), 0), inside)


@triton.jit
def block_maxima(x, out, size, BLOCK: tl.constexpr):
    """Its result depends on its block size."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.max(tl.load(x + at, at < size, -float("inf")), 0))


@triton.jit
def transpose(x, out, M, N, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (rows < M) & (columns < N)
    tl.store(out + columns * M + rows, tl.load(x + rows * N + columns, inside), inside)


@triton.jit
def column_sums(x, out, M, N, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + rows[:, None] * N + columns[None, :], (rows[:, None] < M) & (columns[None, :] < N), 0.0)
    tl.atomic_add(out + columns, tl.sum(values.to(tl.float32), 0), columns < N)


@triton.jit
def shuffle_rows(x, indices, keep, out, rows, WIDTH: tl.constexpr, SHIFT: tl.constexpr):
    """Gathers rows, keeps some of their elements, and stores them lower down and further along."""
    row, at = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, WIDTH)[None, :]
    source = tl.load(indices + row, row < rows, -1)
    values = tl.load(x + source * WIDTH + at, source >= 0, 2.0)
    values = tl.where(tl.load(keep + row * WIDTH + at, row < rows), values, 0.0)
    tl.store(out + (row + SHIFT) * (WIDTH + 16) + 16 + at, values, row < rows)


@triton.jit
def embedding(table, indices, out, width, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(table + tl.load(indices + row) * width + at, at < width)
    tl.store(out + row * width + at, values, at < width)


@triton.jit
def triangular_matmul(a, b, c, M, N, STRICT: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (rows < M) & (columns < N)
    total = tl.load(c + rows * N + columns, inside).to(tl.float32)
    for step in range(tl.program_id(0) + 1):
        ks = step * BLOCK + tl.arange(0, BLOCK)
        lhs = tl.load(a + rows * M + ks[None, :], (rows < M) & (ks[None, :] + STRICT <= rows), 0.0)
        total += tl.dot(lhs, tl.load(b + ks[:, None] * N + columns, (ks[:, None] < M) & (columns < N), 0.0))
    tl.store(c + rows * N + columns, total, inside)
