"""Flash Decode in Triton: one new token of each sequence attends to that sequence's KV cache.

The plain kernel has one program for each KV head. With `--splits`, the author divides the cache among programs, and a
second kernel merges their results.

tilewright run examples/decode.py -- --splits 4 --unequal
"""

import argparse

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16


@triton.jit
def attend(q, k_ptr, v_ptr, first, last, scale, BLOCK_N: tl.constexpr):
    """The normalised result over some of the cache, and the logarithm of its softmax's denominator."""
    ROWS: tl.constexpr = q.shape[0]
    HEAD_SIZE: tl.constexpr = q.shape[1]
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    acc = tl.zeros([ROWS, HEAD_SIZE], tl.float32)
    for start in range(first, last, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        offsets = keys[:, None] * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :]
        k = tl.load(k_ptr + offsets, mask=keys[:, None] < last, other=0.0)
        v = tl.load(v_ptr + offsets, mask=keys[:, None] < last, other=0.0)
        scores = tl.where(keys[None, :] < last, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(v.dtype), v, acc * decay[:, None])
        peak = new_peak
    # The peak adds 1 to the total, so only an empty range has less.
    return acc / tl.maximum(total, 1.0)[:, None], peak + tl.log(total)


@triton.jit
def decode_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    lengths_ptr,
    out_ptr,
    scale,
    capacity,
    GROUP: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_G: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    sequence = tl.program_id(1)
    kv_head = sequence * tl.num_programs(0) + tl.program_id(0)
    length = capacity if lengths_ptr is None else tl.load(lengths_ptr + sequence)
    rows = tl.arange(0, BLOCK_G)
    offsets = (kv_head * GROUP + rows[:, None]) * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :]
    q = tl.load(q_ptr + offsets, mask=rows[:, None] < GROUP, other=0.0)
    cache = kv_head.to(tl.int64) * capacity * HEAD_SIZE
    out, _ = attend(q, k_ptr + cache, v_ptr + cache, 0, length, scale, BLOCK_N)
    tl.store(out_ptr + offsets, out.to(q.dtype), mask=rows[:, None] < GROUP)


@triton.jit
def split_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    lengths_ptr,
    parts_ptr,
    logs_ptr,
    scale,
    capacity,
    heads,
    span,
    GROUP: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_G: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    sequence, split = tl.program_id(1), tl.program_id(2)
    kv_head = sequence * tl.num_programs(0) + tl.program_id(0)
    length = capacity if lengths_ptr is None else tl.load(lengths_ptr + sequence)
    rows, features = tl.arange(0, BLOCK_G), tl.arange(0, HEAD_SIZE)
    q = tl.load(q_ptr + (kv_head * GROUP + rows[:, None]) * HEAD_SIZE + features[None, :], rows[:, None] < GROUP, 0.0)
    cache = kv_head.to(tl.int64) * capacity * HEAD_SIZE
    first = split * span
    part, log = attend(q, k_ptr + cache, v_ptr + cache, first, tl.minimum(first + span, length), scale, BLOCK_N)
    slots = split * heads + kv_head * GROUP + rows
    tl.store(parts_ptr + slots[:, None] * HEAD_SIZE + features[None, :], part, mask=rows[:, None] < GROUP)
    tl.store(logs_ptr + slots, log, mask=rows < GROUP)


@triton.jit
def merge_kernel(parts_ptr, logs_ptr, out_ptr, heads, splits, HEAD_SIZE: tl.constexpr, BLOCK_H: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_H + tl.arange(0, BLOCK_H)
    offsets = rows[:, None] * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :]
    peak = tl.full([BLOCK_H], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    acc = tl.zeros([BLOCK_H, HEAD_SIZE], tl.float32)
    for split in range(splits):
        log = tl.load(logs_ptr + split * heads + rows, mask=rows < heads, other=0.0)
        part = tl.load(parts_ptr + split * heads * HEAD_SIZE + offsets, mask=rows[:, None] < heads, other=0.0)
        new_peak = tl.maximum(peak, log)
        weight, decay = tl.exp(log - new_peak), tl.exp(peak - new_peak)
        total = total * decay + weight
        acc = acc * decay[:, None] + part * weight[:, None]
        peak = new_peak
    tl.store(out_ptr + offsets, (acc / total[:, None]).to(out_ptr.dtype.element_ty), mask=rows[:, None] < heads)


def _constants(q, k):
    group = q.shape[1] // k.shape[1]
    return {"GROUP": group, "HEAD_SIZE": q.shape[2], "BLOCK_G": max(16, triton.next_power_of_2(group)), "BLOCK_N": 128}


def decode(q, k, v, out, lengths=None):
    """`q` and `out` are (batch, heads, head size), and the caches (batch, KV heads, capacity, head size).

    `lengths` says how much of each sequence's cache is filled, at least one token. Without it, all of it is.
    """
    batch, kv_heads, capacity, head_size = k.shape
    decode_kernel[kv_heads, batch](q, k, v, lengths, out, head_size**-0.5, capacity, **_constants(q, k))


def split_decode(q, k, v, out, lengths=None, splits=4):
    batch, kv_heads, capacity, head_size = k.shape
    heads, span = batch * q.shape[1], triton.cdiv(capacity, splits)
    parts, logs = np.zeros((splits, heads, head_size), np.float32), np.zeros((splits, heads), np.float32)
    split_kernel[kv_heads, batch, splits](
        q, k, v, lengths, parts, logs, head_size**-0.5, capacity, heads, span, **_constants(q, k)
    )
    merge_kernel[(triton.cdiv(heads, 32),)](parts, logs, out, heads, splits, head_size, 32)


def reference(q, k, v, lengths=None):
    out, group = np.empty(q.shape, np.float32), q.shape[1] // k.shape[1]
    for sequence, kv_head in np.ndindex(k.shape[:2]):
        heads = slice(kv_head * group, (kv_head + 1) * group)
        filled = slice(None if lengths is None else lengths[sequence])
        keys, values = (x[sequence, kv_head, filled].astype(np.float32) for x in (k, v))
        scores = q[sequence, heads].astype(np.float32) @ keys.T * q.shape[-1] ** -0.5
        weights = np.exp(scores - scores.max(1, keepdims=True))
        out[sequence, heads] = weights @ values / weights.sum(1, keepdims=True)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--heads", type=int, default=32)
    parser.add_argument("--kv-heads", type=int, default=1)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument("--splits", type=int, help="use the kernel that divides the cache, into this many parts")
    parser.add_argument("--unequal", action="store_true", help="give each sequence a random length up to --length")
    parser.add_argument("--no-check", action="store_true", help="skip the comparison, as `tilewright plan` needs")
    args = parser.parse_args()
    if args.heads % args.kv_heads:
        parser.error("--kv-heads must divide --heads")

    random = np.random.default_rng(0)
    cache = (args.batch, args.kv_heads, args.length, args.head_size)
    shapes = (args.batch, args.heads, args.head_size), cache, cache
    q, k, v = (random.standard_normal(shape, np.float32).astype(bfloat16) for shape in shapes)
    lengths = random.integers(1, args.length + 1, args.batch, np.int32) if args.unequal else None
    out = np.zeros_like(q)
    if args.splits:
        split_decode(q, k, v, out, lengths, args.splits)
    else:
        decode(q, k, v, out, lengths)
    if not args.no_check:
        expected = reference(q, k, v, lengths)
        print(f"relative error against NumPy: {np.linalg.norm(out - expected) / np.linalg.norm(expected):.2e}")


if __name__ == "__main__":
    main()
