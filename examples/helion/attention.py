"""FlashAttention's forward pass in Helion: optionally causal, with any number of query heads to a KV head.

tilewright run examples/helion/attention.py -- --causal --heads 8 --kv-heads 2
"""

import argparse

import helion
import helion.language as hl
import torch


@helion.kernel(config=helion.Config(block_sizes=[128, 128]))
def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: hl.constexpr) -> torch.Tensor:
    """All are (batch, heads, length, head size). `k` and `v` may have fewer heads."""
    batch, heads, length, head_size = q.shape
    head_size = hl.specialize(head_size)
    group, scale = heads // k.size(1), head_size**-0.5
    out = torch.empty_like(q)
    for rows, heads_tile, batch_tile in hl.tile([length, heads, batch], block_size=[None, 1, 1]):
        sequence, head = batch_tile.begin, heads_tile.begin
        queries = q[sequence, head, rows, :]
        peak = hl.full([rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([rows], dtype=torch.float32)
        acc = hl.zeros([rows, head_size], dtype=torch.float32)
        for keys in hl.tile(rows.end if causal else length):
            scores = hl.dot(queries, k[sequence, head // group, keys, :].T, out_dtype=torch.float32) * scale
            if causal:
                scores = torch.where(keys.index[None, :] <= rows.index[:, None], scores, float("-inf"))
            new_peak = torch.maximum(peak, scores.amax(1))
            weights = torch.exp(scores - new_peak[:, None])
            decay = torch.exp(peak - new_peak)
            total = total * decay + weights.sum(1)
            acc = hl.dot(weights.to(v.dtype), v[sequence, head // group, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[sequence, head, rows, :] = (acc / total[:, None]).to(out.dtype)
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

    torch.manual_seed(0)
    q, k, v = (
        torch.randn(args.batch, heads, args.length, args.head_size, dtype=torch.bfloat16)
        for heads in (args.heads, kv_heads, kv_heads)
    )
    out = attention(q, k, v, args.causal)
    if not args.no_check:
        expected = torch.nn.functional.scaled_dot_product_attention(
            q.float(), k.float(), v.float(), is_causal=args.causal, enable_gqa=True
        )
        print(f"relative error against torch: {(out - expected).norm() / expected.norm():.2e}")


if __name__ == "__main__":
    main()
