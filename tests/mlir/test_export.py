import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

from benchmarks.fuzz.generator import generate
from benchmarks.fuzz.oracle import load_kernel
from tests.tle import kernels
from tilewright.frontends.mlir.export import export
from tilewright.frontends.triton.session import launching_on
from tilewright.ir.interpreter import interpret


class Exporter:
    """Keeps each launch's MLIR, with its arguments before and after."""

    cores, local_bytes = 4, 1 << 20

    def __init__(self):
        self.launches = []

    def run(self, launch):
        before = {name: np.array(value) for name, value in launch.arguments.items()}
        interpret(launch)
        self.launches.append((export(launch), before, {name: np.array(v) for name, v in launch.arguments.items()}))


def verify(texts):
    command = [Path(sys.executable).with_name("iree-opt"), "--split-input-file"]
    done = subprocess.run(command, input="\n// -----\n".join(texts), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    assert done.stdout.count("func.func @") == len(texts)


@triton.jit
def attend(q, k, out, counts, n, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    lanes = tl.arange(0, BLOCK)
    queries = tl.load(q + rows[:, None] * BLOCK + lanes[None, :], rows[:, None] < n, other=0.0)
    best = tl.full([BLOCK], -float("inf"), tl.float32)
    for start in range(2 * BLOCK, -1, -BLOCK):
        keys = tl.load(k + (start + lanes[:, None]) * BLOCK + lanes[None, :])
        best = tl.maximum(best, tl.max(tl.dot(queries, tl.trans(keys)), 1))
    while tl.sum(tl.abs(best)) > 3:
        best *= 0.5
    if tl.program_id(0) == 1:
        best = tl.exp(best).to(tl.bfloat16).to(tl.float32)
    tl.store(out + rows, best, rows < n)
    tl.atomic_add(counts + rows % 3, 1, rows < n)


def test_exported_kernel_verifies_and_reads_back_to_the_same_results(run):
    rng = np.random.default_rng(0)
    q, k = rng.normal(size=(40, 16)).astype(np.float32), rng.normal(size=(48, 16)).astype(np.float32)
    with launching_on(device := Exporter()):
        attend[(3,)](q, k, np.zeros(40, np.float32), np.zeros(3, np.int32), 40, 16)
    ((text, before, after),) = device.launches
    verify([text])
    assert f'loc("{__file__}"' in text
    results = run(text, {name: array.ravel() if array.ndim else array for name, array in before.items()})
    np.testing.assert_allclose(results["out"], after["out"], rtol=1e-5)
    assert results["counts"].tolist() == [14, 13, 13]


@triton.jit
def rarer(x, places, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    values = tl.load(x + lanes)
    tl.device_print('a "quoted" {} text', values)
    tl.store(x + lanes, tl.cumsum(values, 0, reverse=True) + tl.rand(1, lanes))
    tl.atomic_cas(places, 0, tl.argmax(values, 0))


def test_rarer_operations_and_random_kernels_verify(tmp_path):
    pytest.importorskip("torch")
    with launching_on(device := Exporter()):
        rarer[(1,)](np.ones(4, np.float32), np.zeros(1, np.int32), 4)
        kernels.raw_native()
        for seed in range(10):
            sample = generate(seed)
            load_kernel(sample, seed, tmp_path)[sample.grid](**sample.arguments)
    verify([text for text, *_ in device.launches])
