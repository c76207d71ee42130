"""FlashAttention's forward pass in Triton: optionally causal, with any number of query heads to a KV head.

tilewright run examples/attention.py -- --causal --heads 8 --kv-heads 2
"""

import argparse

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    scale,
    length,
    GROUP: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    block = tl.program_id(0)
    head = tl.program_id(1).to(tl.int64)  # Counts through the whole batch.
    q_start = head * length * HEAD_SIZE
    kv_start = head // GROUP * length * HEAD_SIZE
    rows = block * BLOCK_M + tl.arange(0, BLOCK_M)
    features = tl.arange(0, HEAD_SIZE)
    q_offsets = q_start + rows[:, None] * HEAD_SIZE + features[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < length, other=0.0)

    peak = tl.full([BLOCK_M], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, HEAD_SIZE], tl.float32)
    end = tl.minimum((block + 1) * BLOCK_M, length) if CAUSAL else length
    for start in range(0, end, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        kv_offsets = kv_start + keys[:, None] * HEAD_SIZE + features[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=keys[:, None] < length, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=keys[:, None] < length, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        visible = keys[None, :] < length
        if CAUSAL:
            visible = visible & (keys[None, :] <= rows[:, None])
        scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(v.dtype), v, acc * decay[:, None])
        peak = new_peak
    tl.store(out_ptr + q_offsets, (acc / total[:, None]).to(q.dtype), mask=rows[:, None] < length)


def attention(q, k, v, out, causal=False, block_m=128, block_n=128):
    """All four are contiguous, as (batch, heads, length, head size). `k` and `v` may have fewer heads."""
    batch, heads, length, head_size = q.shape
    attention_kernel[triton.cdiv(length, block_m), batch * heads](
        q, k, v, out, head_size**-0.5, length, heads // k.shape[1], head_size, causal, block_m, block_n
    )


def reference(q, k, v, causal=False):
    out, group = np.empty(q.shape, np.float32), q.shape[1] // k.shape[1]
    for batch, head in np.ndindex(q.shape[:2]):
        keys, values = (x[batch, head // group].astype(np.float32) for x in (k, v))
        scores = q[batch, head].astype(np.float32) @ keys.T * q.shape[-1] ** -0.5
        if causal:
            scores[~np.tri(len(scores), dtype=bool)] = -np.inf
        weights = np.exp(scores - scores.max(1, keepdims=True))
        out[batch, head] = weights @ values / weights.sum(1, keepdims=True)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--heads", type=int, default=8)
    parser.add_argument("--kv-heads", type=int, help="as many as --heads by default")
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument("--causal", action="store_true")
    parser.add_argument("--no-check", action="store_true", help="skip the comparison, as `tilewright plan` needs")
    args = parser.parse_args()
    if args.heads % (kv_heads := args.kv_heads or args.heads):
        parser.error("--kv-heads must divide --heads")

    random = np.random.default_rng(0)
    q, k, v = (
        random.standard_normal((args.batch, heads, args.length, args.head_size), np.float32).astype(bfloat16)
        for heads in (args.heads, kv_heads, kv_heads)
    )
    attention(q, k, v, out := np.zeros_like(q), args.causal)
    if not args.no_check:
        expected = reference(q, k, v, args.causal)
        print(f"relative error against NumPy: {np.linalg.norm(out - expected) / np.linalg.norm(expected):.2e}")


if __name__ == "__main__":
    main()
