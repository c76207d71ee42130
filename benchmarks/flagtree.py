"""Runs FlagTree's TLE tests and tutorials from a checkout of it, and compares each with torch.

python -m benchmarks.flagtree CHECKOUT --machine wormhole [--filter PATTERN]

The files are imported as they are. Their own `main`s time large sizes, and one downloads CUDA code, so the tutorials
are entered through their own launching functions.
"""

import argparse
import ast
import contextlib
import inspect
import io
import itertools
import math
import re
import runpy
import sys
import time
from functools import cache, partial
from pathlib import Path
from unittest import mock

import torch

import tilewright as tw

TESTS = (
    *(f"integration/test_tle_{name}" for name in ("gemm", "local_store", "pipeline_e2e", "tma_copy", "distributed")),
    *(f"unit/test_{kind}_tile_{index}_index" for kind in ("extract", "insert") for index in ("static", "dynamic")),
    "unit/test_tle_cumsum",
    "unit/test_tle_gpu_local_ptr",
)
_GPU_CODE = re.compile(r"\.(asm|metadata)\b|\b(ptx|ttgir|line)\b")


def cluster_gemm(tutorial, m, n, k):
    a, b = torch.randn(m, k).half(), torch.randn(k, n).half()
    c = torch.zeros(m, n).half()
    tutorial["_run_cluster_remote"](a, b, c, 64, 256, 64, 8, 2)
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=5e-3, atol=5e-3 * k**0.5)


def top_k(tutorial, rows, columns, k):
    x = torch.rand(rows, columns).half()
    values, places = tutorial["triton_radix_topk"](x, k)
    assert torch.equal(values.sort(descending=True).values, x.topk(k).values)
    assert torch.equal(x.gather(1, places.long()), values) and all(len(row.unique()) == k for row in places)


def fft(tutorial, rows, n):
    x = torch.randn(rows, n, dtype=torch.complex64)
    torch.testing.assert_close(tutorial["tle_fft"](x), torch.fft.fft(x), rtol=1e-3, atol=1e-3)


def moe_align(tutorial, provider, tokens=512, experts=16, block=16):
    chosen = torch.randint(experts, (tokens,), dtype=torch.int32)
    ordered, owners, total = outputs = tutorial["_allocate_outputs"](chosen, experts, block, True)
    with mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)):  # It asks before it uses a cluster.
        prepare, launch = tutorial["_make_bench_runner"](chosen, block, experts, *outputs, provider=provider)
    prepare()
    launch()
    expected = torch.arange(experts).repeat_interleave(-(-chosen.bincount(minlength=experts) // block))
    assert total == len(expected) * block and torch.equal(owners[: len(expected)].long(), expected)
    real = ordered < tokens
    assert torch.equal(ordered[real].sort().values.long(), torch.arange(tokens))
    assert torch.equal(chosen[ordered[real].long()], owners.repeat_interleave(block)[real])


TUTORIALS = {
    "cluster GEMM 512x512x512": ("*cluster-gemm.py", partial(cluster_gemm, m=512, n=512, k=512)),
    "cluster GEMM 100x300x72": ("*cluster-gemm.py", partial(cluster_gemm, m=100, n=300, k=72)),
    "top-k 8 of 8x128": ("*-topk.py", partial(top_k, rows=8, columns=128, k=8)),
    **{f"FFT 8x{n}": ("*-fft.py", partial(fft, rows=8, n=n)) for n in (64, 256, 512)},
    "MoE alignment by a cluster": ("*moe_align_block_size.py", partial(moe_align, provider="tle_cluster_fused")),
    "MoE alignment by a grid": ("*moe_align_block_size.py", partial(moe_align, provider="triton_atomic_fused")),
}


def load_tests(path):
    """A test file, less the statements of its tests that are about NVIDIA's code. The kernels stay as they are."""
    tree, module = ast.parse(path.read_text()), {"__name__": path.stem, "__file__": str(path)}
    for test in (
        node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    ):
        test.body = [statement for statement in test.body if not _GPU_CODE.search(ast.unparse(statement))]
    exec(compile(tree, str(path), "exec"), module)
    return module


def tests_in(module):
    """Each test, once for each of its parameters."""
    owners = [module, *({name: getattr(suite(), name) for name in vars(suite)} for suite in _suites(module))]
    for name, test in (item for owner in owners for item in owner.items() if item[0].startswith("test_")):
        marks = [mark.args[:2] for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
        for rows in itertools.product(*(values for _, values in marks)):
            given = dict.fromkeys({"with_allocator"} & inspect.signature(test).parameters.keys())  # A GPU's fixture.
            for (names, _), row in zip(marks, rows, strict=True):
                names = re.findall(r"\w+", str(names))
                given |= zip(names, row if names[1:] else [row], strict=True)
            yield (
                f"{name}{[getattr(value, 'physical_ids', value) for value in given.values()] or ''}",
                partial(test, **given),
            )


def _suites(module):
    return [value for name, value in module.items() if name.startswith("Test")]


def cases(checkout):
    """Each case's name, and a function that runs it. Files are loaded while FlagTree's import paths are ours."""
    load = cache(lambda path: runpy.run_path(str(path)))
    for path in (checkout / f"python/test/tle/{name}.py" for name in TESTS):
        yield from ((f"{path.stem.removeprefix('test_')}: {name}", test) for name, test in tests_in(load_tests(path)))
    for name, (pattern, check) in TUTORIALS.items():
        path = min((checkout / "python/tutorials/tle").glob(pattern))
        yield name, lambda check=check, path=path: check(load(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="of the branch triton_v3.6.x")
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--filter", default="", help="a regular expression for the cases' names")
    arguments, failures = parser.parse_args(), 0
    if not any(arguments.checkout.glob("python/tutorials/tle/*cluster-gemm.py")):
        sys.exit(f"{arguments.checkout} lacks TLE's tutorials: check out the branch triton_v3.6.x")
    with tw.simulate(arguments.machine) as run:
        for name, case in (each for each in cases(arguments.checkout) if re.search(arguments.filter, each[0])):
            before, start = len(run.launches), time.process_time()
            torch.manual_seed(0)
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    case()
                outcome = _account(run.launches[before:])
            except tw.TilewrightError as error:
                outcome, failures = f"refused at {error.location}: {error.message}", failures + 1
            except Exception as error:
                outcome, failures = (
                    f"FAILED, {type(error).__name__}: {' '.join(str(error).split())[:200]}",
                    failures + 1,
                )
            print(f"{name:<60} {outcome} [{time.process_time() - start:.1f} s of CPU]", flush=True)
    return bool(failures)


def _account(launches):
    if not launches:
        return "launches nothing"
    cycles = sum(each.cycles for each in launches)
    cores = max(math.prod(each.details.get("cores", ())) for each in launches)
    notes = "".join(f"; {note}" for note in {each.details.get("clusters") for each in launches} if note)
    return f"right, {cycles:,} cycles (simulated), launches: {len(launches)}, cores: {cores}{notes}"


if __name__ == "__main__":
    sys.exit(main())
