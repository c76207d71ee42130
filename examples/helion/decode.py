"""Flash Decode in Helion: one new token of each sequence attends to that sequence's KV cache.

The plain kernel has one program for each KV head. With `--splits`, the author divides the cache among programs, and a
second kernel merges their results.

tilewright run examples/helion/decode.py -- --splits 4
"""

import argparse

import helion
import helion.language as hl
import torch


def absorb(peak, total, acc, scores, values):
    """One step of the online softmax."""
    new_peak = torch.maximum(peak, scores.amax(1))
    weights = torch.exp(scores - new_peak.unsqueeze(1))
    decay = torch.exp(peak - new_peak)
    acc = hl.dot(weights.to(values.dtype), values, acc=acc * decay.unsqueeze(1))
    return new_peak, total * decay + weights.sum(1), acc


@helion.kernel(config=helion.Config(block_sizes=[32, 128]))
def decode(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """`q` is (caches, query heads of each, head size), and `k` and `v` are (caches, length, head size)."""
    caches, group, head_size = q.shape
    head_size = hl.specialize(head_size)
    scale = head_size**-0.5
    out = torch.empty_like(q)
    for cache, rows in hl.tile([caches, group], block_size=[1, None]):
        queries = q[cache.begin, rows, :]
        peak = hl.full([rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([rows], dtype=torch.float32)
        acc = hl.zeros([rows, head_size], dtype=torch.float32)
        for keys in hl.tile(k.size(1)):
            scores = hl.dot(queries, k[cache.begin, keys, :].T, out_dtype=torch.float32) * scale
            peak, total, acc = absorb(peak, total, acc, scores, v[cache.begin, keys, :])
        out[cache.begin, rows, :] = (acc / total[:, None]).to(out.dtype)
    return out


@helion.kernel(config=helion.Config(block_sizes=[32, 128]))
def split(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, span: hl.constexpr) -> tuple[torch.Tensor, torch.Tensor]:
    """The normalised result over each span of the caches, and the logarithm of its softmax's denominator."""
    caches, group, head_size = q.shape
    head_size = hl.specialize(head_size)
    length, scale = k.size(1), head_size**-0.5
    parts = torch.empty([helion.cdiv(length, span), caches, group, head_size], dtype=torch.float32, device=q.device)
    logs = torch.empty([helion.cdiv(length, span), caches, group], dtype=torch.float32, device=q.device)
    for cache, rows, part in hl.tile([caches, group, length], block_size=[1, None, span]):
        queries = q[cache.begin, rows, :]
        peak = hl.full([rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([rows], dtype=torch.float32)
        acc = hl.zeros([rows, head_size], dtype=torch.float32)
        for keys in hl.tile(part.begin, part.end):
            scores = hl.dot(queries, k[cache.begin, keys, :].T, out_dtype=torch.float32) * scale
            peak, total, acc = absorb(peak, total, acc, scores, v[cache.begin, keys, :])
        parts[part.id, cache.begin, rows, :] = acc / total[:, None]
        logs[part.id, cache.begin, rows] = peak + torch.log(total)
    return parts, logs


@helion.kernel(config=helion.Config(block_sizes=[32]))
def merge(parts: torch.Tensor, logs: torch.Tensor, out: torch.Tensor) -> None:
    splits, heads, head_size = parts.shape
    head_size = hl.specialize(head_size)
    for rows in hl.tile(heads):
        peak = hl.full([rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([rows], dtype=torch.float32)
        acc = hl.zeros([rows, head_size], dtype=torch.float32)
        for part in hl.grid(splits):
            log = logs[part, rows]
            new_peak = torch.maximum(peak, log)
            weight, decay = torch.exp(log - new_peak), torch.exp(peak - new_peak)
            total = total * decay + weight
            acc = acc * decay[:, None] + parts[part, rows, :] * weight[:, None]
            peak = new_peak
        out[rows, :] = (acc / total[:, None]).to(out.dtype)


def split_decode(q, k, v, splits):
    parts, logs = split(q, k, v, helion.next_power_of_2(helion.cdiv(k.size(1), splits)))
    out = torch.empty_like(q)
    merge(parts.flatten(1, 2), logs.flatten(1, 2), out.flatten(0, 1))
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--heads", type=int, default=32)
    parser.add_argument("--kv-heads", type=int, default=1)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument(
        "--splits", type=int, help="use the kernel that divides the cache, into at most this many parts"
    )
    parser.add_argument("--no-check", action="store_true", help="skip the comparison, as `tilewright plan` needs")
    args = parser.parse_args()
    if args.heads % args.kv_heads:
        parser.error("--kv-heads must divide --heads")

    torch.manual_seed(0)
    q, k, v = (
        torch.randn(args.batch * args.kv_heads, rows, args.head_size, dtype=torch.bfloat16)
        for rows in (args.heads // args.kv_heads, args.length, args.length)
    )
    out = split_decode(q, k, v, args.splits) if args.splits else decode(q, k, v)
    if not args.no_check:
        expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
        print(f"relative error against torch: {(out - expected).norm() / expected.norm():.2e}")


if __name__ == "__main__":
    main()
