"""The fused chunk scan of Mamba-2 (Dao and Gu, "Transformers are SSMs") in Triton.

Within a chunk, with `a` the running sum of the logarithms of the decays:

    out[m] = exp(a[m]) C[m] state^T + sum over k <= m of cb[m, k] exp(a[m] - a[k]) dt[k] x[k] + D x[m]

tilewright run examples/mamba.py -- --length 1024 --heads 32 --groups 4
"""

import argparse

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16


@triton.jit
def chunk_scan_kernel(
    cb_ptr,
    x_ptr,
    dt_ptr,
    a_ptr,
    c_ptr,
    states_ptr,
    d_ptr,
    out_ptr,
    chunks,
    heads,
    groups,
    CHUNK: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    STATE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    block, head = tl.program_id(0), tl.program_id(2)
    chunk = tl.program_id(1)  # Counts through the whole batch.
    group = head // (heads // groups)
    rows = block * BLOCK_M + tl.arange(0, BLOCK_M)
    features, modes = tl.arange(0, HEAD_SIZE), tl.arange(0, STATE)
    steps_start = ((chunk // chunks * heads + head) * chunks + chunk % chunks) * CHUNK
    x_start = (chunk * CHUNK * heads + head) * HEAD_SIZE

    a_rows = tl.load(a_ptr + steps_start + rows).to(tl.float32)
    c = tl.load(c_ptr + ((chunk * CHUNK + rows[:, None]) * groups + group) * STATE + modes[None, :])
    state = tl.load(states_ptr + ((chunk * heads + head) * HEAD_SIZE + features[:, None]) * STATE + modes[None, :])
    acc = tl.dot(c, tl.trans(state)) * tl.exp(a_rows)[:, None]

    for start in range(0, (block + 1) * BLOCK_M, BLOCK_K):
        steps = start + tl.arange(0, BLOCK_K)
        cb = tl.load(cb_ptr + ((chunk * groups + group) * CHUNK + rows[:, None]) * CHUNK + steps[None, :])
        a_steps = tl.load(a_ptr + steps_start + steps).to(tl.float32)
        dt = tl.load(dt_ptr + steps_start + steps).to(tl.float32)
        weights = cb * tl.exp(a_rows[:, None] - a_steps[None, :]) * dt[None, :]
        weights = tl.where(steps[None, :] <= rows[:, None], weights, 0.0)
        x = tl.load(x_ptr + x_start + steps[:, None] * heads * HEAD_SIZE + features[None, :])
        acc = tl.dot(weights.to(x.dtype), x, acc)

    offsets = x_start + rows[:, None] * heads * HEAD_SIZE + features[None, :]
    acc += tl.load(x_ptr + offsets).to(tl.float32) * tl.load(d_ptr + head).to(tl.float32)
    tl.store(out_ptr + offsets, acc.to(out_ptr.dtype.element_ty))


def shapes(batch, length, heads, groups, chunk, head_size, state):
    """The shapes of `cb`, `x`, `dt`, `a`, `C`, the states at the chunks' starts, and `D`. `out` is like `x`."""
    chunks = length // chunk
    return (
        (batch, chunks, groups, chunk, chunk),
        (batch, length, heads, head_size),
        (batch, heads, chunks, chunk),
        (batch, heads, chunks, chunk),
        (batch, length, groups, state),
        (batch, chunks, heads, head_size, state),
        (heads,),
    )


def chunk_scan(cb, x, dt, a, c, states, d, out, block=64):
    batch, chunks, groups, chunk, _ = cb.shape
    heads, head_size, state = states.shape[2:]
    block = min(block, chunk)
    chunk_scan_kernel[chunk // block, batch * chunks, heads](
        cb, x, dt, a, c, states, d, out, chunks, heads, groups, chunk, head_size, state, block, block
    )


def reference(*inputs):
    cb, x, dt, a, c, states, d = (tensor.astype(np.float32) for tensor in inputs)
    out, size, heads_in_group = np.empty_like(x), cb.shape[-1], len(d) // cb.shape[2]
    for batch, head, chunk in np.ndindex(a.shape[:3]):
        steps, group, logs = slice(chunk * size, (chunk + 1) * size), head // heads_in_group, a[batch, head, chunk]
        weights = np.tril(cb[batch, chunk, group] * np.exp(np.tril(logs[:, None] - logs))) * dt[batch, head, chunk]
        carried = c[batch, steps, group] @ states[batch, chunk, head].T * np.exp(logs)[:, None]
        out[batch, steps, head] = carried + weights @ x[batch, steps, head] + d[head] * x[batch, steps, head]
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sizes = {"batch": 1, "length": 512, "heads": 8, "groups": 2, "chunk": 128, "head_size": 128, "state": 128}
    for name, default in sizes.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    parser.add_argument("--no-check", action="store_true", help="skip the comparison, as `tilewright plan` needs")
    args = parser.parse_args()
    if args.length % args.chunk or args.heads % args.groups or args.chunk.bit_count() != 1:
        parser.error("--chunk must be a power of two that divides --length, and --groups must divide --heads")

    random = np.random.default_rng(0)
    cb, x, dt, a, c, states, d = (
        random.standard_normal(shape, np.float32) for shape in shapes(*(getattr(args, name) for name in sizes))
    )
    inputs = [each.astype(bfloat16) for each in (cb, x, abs(dt), -0.02 * abs(a).cumsum(-1), c, states, d)]
    chunk_scan(*inputs, out := np.zeros(x.shape, bfloat16))
    if not args.no_check:
        expected = reference(*inputs)
        print(f"relative error against NumPy: {np.linalg.norm(out - expected) / np.linalg.norm(expected):.2e}")


if __name__ == "__main__":
    main()
