"""Runs FlagTree's TLE tests and tutorial kernels from a checkout of it, and compares each with torch.

python -m benchmarks.flagtree CHECKOUT --machine wormhole [--filter WORD]
"""

import argparse
import contextlib
import io
import math
import runpy
import sys
from functools import partial
from pathlib import Path

import torch

import tilewright as tw
from tilewright import tle

TESTS = ("gemm", "local_store", "pipeline_e2e", "tma_copy")


def cluster_gemm(tutorial, m, n, k):
    a, b = torch.randn(m, k).half(), torch.randn(k, n).half()
    c = torch.zeros(m, n).half()
    tutorial["_run_cluster_remote"](a, b, c, 64, 256, 64, 8, 2)
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=5e-3, atol=5e-3 * k**0.5)


def top_k(tutorial, rows=8, columns=128, k=8):
    x = torch.rand(rows, columns).half()
    values, places = torch.zeros(rows, k).half(), torch.zeros(rows, k, dtype=torch.int32)
    tutorial["topk_kernel_radix_triton"][rows,](x, values, places, columns, k, columns, k, k, columns, 4)
    assert torch.equal(values, x.topk(k).values) and torch.equal(x.gather(1, places.long()), values)


def fft(tutorial, n, rows=8):
    bits, (real, imaginary, *out) = n.bit_length() - 1, torch.randn(4, rows, n).unbind()
    order = torch.tensor([int(f"{place:0{bits}b}"[::-1], 2) for place in range(n)], dtype=torch.int32)
    angles = torch.cat([-math.pi * torch.arange(1 << stage) / (1 << stage) for stage in range(bits)])
    tutorial["fft_kernel_tle"][rows,](real, imaginary, order, angles.cos(), angles.sin(), *out, n, n, rows, n, bits)
    torch.testing.assert_close(torch.complex(*out), torch.fft.fft(torch.complex(real, imaginary)), rtol=1e-3, atol=1e-3)


def moe_align(tutorial, tokens=512, experts=16, block=16):
    chosen, room = torch.randint(experts, (tokens,), dtype=torch.int32), tokens + experts * block
    ordered, owners, total = (torch.zeros(size, dtype=torch.int32) for size in (room, room // block, 1))
    mesh = tle.device_mesh({"block_cluster": [("cluster_x", 8)]})
    sizes = experts, block, tokens, room, room // block, mesh, 8, 128, experts, experts // 8
    tutorial["moe_align_block_size_tle_cluster_fused"][1,](chosen, ordered, owners, total, *sizes)
    expected = torch.arange(experts).repeat_interleave(-(-chosen.bincount(minlength=experts) // block))
    assert total == len(expected) * block and torch.equal(owners[: len(expected)].long(), expected)
    real = ordered < tokens
    assert torch.equal(ordered[real].sort().values.long(), torch.arange(tokens))
    assert torch.equal(chosen[ordered[real].long()], owners.repeat_interleave(block)[real])


TUTORIALS = {
    "cluster GEMM 512x512x512": ("*cluster-gemm.py", partial(cluster_gemm, m=512, n=512, k=512)),
    "cluster GEMM 100x300x72": ("*cluster-gemm.py", partial(cluster_gemm, m=100, n=300, k=72)),
    "top-k 8x128": ("*-topk.py", top_k),
    "FFT 8x64": ("*-fft.py", partial(fft, n=64)),
    "FFT 8x512": ("*-fft.py", partial(fft, n=512)),
    "MoE alignment 512x16": ("*moe_align_block_size.py", moe_align),
}


def cases(checkout):
    """Each case's name, and a function that runs it. Files are loaded while FlagTree's import paths are ours."""
    for name in TESTS:
        module = runpy.run_path(str(checkout / f"python/test/tle/integration/test_tle_{name}.py"))
        for suite in (value for key, value in module.items() if key.startswith("Test")):
            yield from ((test, getattr(suite(), test)) for test in vars(suite) if test.startswith("test_"))
    for name, (pattern, check) in TUTORIALS.items():
        path = min((checkout / "python/tutorials/tle").glob(pattern), default=None)
        if path is None:
            sys.exit(f"{checkout} has no tutorial {pattern}")
        yield name, partial(check, runpy.run_path(str(path)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--filter", default="")
    arguments, failures = parser.parse_args(), 0
    with tw.simulate(arguments.machine) as run:
        for name, case in (each for each in cases(arguments.checkout) if arguments.filter in each[0]):
            before, count = run.cycles, len(run.launches)
            torch.manual_seed(0)
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    case()
                outcome = f"right, {run.cycles - before:,} cycles (simulated), launches: {len(run.launches) - count}"
            except tw.TilewrightError as error:
                outcome, failures = f"refused at {error.location}: {error.message}", failures + 1
            except AssertionError as error:
                outcome, failures = f"WRONG: {' '.join(str(error).split())[:200]}", failures + 1
            print(f"{name:<45}{outcome}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
