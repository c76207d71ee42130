"""The fused chunk scan of Mamba-2 in Helion. `examples/mamba.py` states the formula, and has the same layouts.

tilewright run examples/helion/mamba.py -- --length 1024 --heads 32 --groups 4
"""

import argparse

import helion
import helion.language as hl
import torch


@helion.kernel(config=helion.Config(block_sizes=[64, 64]))
def chunk_scan(cb, x, dt, a, c, states, d):
    """`x` and `c` have their length divided into (chunks, steps)."""
    batch, chunks, size, heads, _ = x.shape
    heads_in_group = heads // cb.size(2)
    out = torch.empty_like(x)
    for rows, heads_tile, chunks_tile, batch_tile in hl.tile([size, heads, chunks, batch], block_size=[None, 1, 1, 1]):
        sequence, chunk, head = batch_tile.begin, chunks_tile.begin, heads_tile.begin
        group = head // heads_in_group
        a_rows = a[sequence, head, chunk, rows].float()
        acc = hl.dot(c[sequence, chunk, rows, group, :], states[sequence, chunk, head, :, :].T, out_dtype=torch.float32)
        acc = acc * torch.exp(a_rows)[:, None]
        for steps in hl.tile(rows.end):
            decay = torch.exp(a_rows[:, None] - a[sequence, head, chunk, steps].float()[None, :])
            weights = cb[sequence, chunk, group, rows, steps] * decay * dt[sequence, head, chunk, steps][None, :]
            weights = torch.where(steps.index[None, :] <= rows.index[:, None], weights, 0.0)
            acc = hl.dot(weights.to(x.dtype), x[sequence, chunk, steps, head, :], acc=acc)
        acc = acc + x[sequence, chunk, rows, head, :].float() * d[head].float()
        out[sequence, chunk, rows, head, :] = acc.to(out.dtype)
    return out


def reference(*inputs):
    cb, x, dt, a, c, states, d = (tensor.float() for tensor in inputs)
    repeats = len(d) // cb.size(2)
    decay = torch.exp((a[..., :, None] - a[..., None, :]).tril()).tril()
    weights = cb.repeat_interleave(repeats, 2) * (decay * dt[..., None, :]).transpose(1, 2)
    carried = torch.einsum("bcmhs,bchps->bcmhp", c.repeat_interleave(repeats, 3), states)
    within = torch.einsum("bchmk,bckhp->bcmhp", weights, x)
    return carried * torch.exp(a).permute(0, 2, 3, 1)[..., None] + within + x * d[:, None]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sizes = {"batch": 1, "length": 512, "heads": 8, "groups": 2, "chunk": 128, "head-size": 128, "state": 128}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--no-check", action="store_true", help="skip the comparison, as `tilewright plan` needs")
    args = parser.parse_args()
    if args.length % args.chunk or args.heads % args.groups:
        parser.error("--chunk must divide --length, and --groups must divide --heads")

    torch.manual_seed(0)
    batch, chunks, size, heads = args.batch, args.length // args.chunk, args.chunk, args.heads
    inputs = [
        torch.randn(batch, chunks, args.groups, size, size),
        torch.randn(batch, chunks, size, heads, args.head_size),
        torch.rand(batch, heads, chunks, size),
        -0.03 * torch.rand(batch, heads, chunks, size).cumsum(-1),
        torch.randn(batch, chunks, size, args.groups, args.state),
        torch.randn(batch, chunks, heads, args.head_size, args.state),
        torch.randn(heads),
    ]
    inputs = [tensor.bfloat16() for tensor in inputs]
    out = chunk_scan(*inputs)
    if not args.no_check:
        expected = reference(*inputs)
        print(f"relative error against torch: {(out - expected).norm() / expected.norm():.2e}")


if __name__ == "__main__":
    main()
