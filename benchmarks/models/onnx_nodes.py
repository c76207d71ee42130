"""Runs ONNX's own node tests, and counts the operators that pass every one that is not refused as unsupported."""

import argparse
import warnings
from collections import Counter, defaultdict
from importlib import import_module

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node

from tilewright.diagnostics import Location, UnsupportedError
from tilewright.frontends.onnx.models import run_model
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

MATRIX_UNIT = {"AffineGrid", "Attention", "Conv", "ConvTranspose", "Gemm", "MatMul"}
"""On a mesh their products are TF32-class, so they get 0.4% of the largest result."""


def cases(modules=None):
    """All the tests of a single operator, or those that some of ONNX's modules define."""
    with warnings.catch_warnings(action="ignore"):
        if modules is None:
            node.collect_testcases()
        for name in modules or ():
            import_module(f"{node.__name__}.{name}")
    return [case for case in node._NodeTestCases if len(case.model.graph.node) == 1 and "_expanded" not in case.name]


def operator_of(case):
    return case.model.graph.node[0].op_type


def _array(value):
    if isinstance(value, list) or value is None:
        raise UnsupportedError("not a tensor")
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, machine):
    """At the test's own tolerance, but no finer than one rounding of a 16-bit result."""
    run, graph = Run(Settings(machine, top_k=1)), case.model.graph
    for inputs, outputs in case.data_sets:
        given = {each.name: _array(value) for each, value in zip(graph.input, inputs, strict=True)}
        results = run_model(case.model, given, run, run.style, Location(case.name))
        for each, expected in zip(graph.output, map(_array, outputs), strict=True):
            result, atol = results[each.name], case.atol
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(result, expected)
                continue
            if run.style.tile > 1 and operator_of(case) in MATRIX_UNIT:
                atol = 4e-3 * np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
            rtol = max(case.rtol, 2**-6 if expected.dtype.name == "bfloat16" else 0)
            np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol=rtol, atol=atol)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machine", default="reference")
    parser.add_argument("--most", type=int, help="run only this many tests of each operator")
    parser.add_argument("operators", nargs="*")
    options = parser.parse_args()
    tally = defaultdict(Counter)
    for case in cases():
        counts = tally[name := operator_of(case)]
        if (options.operators and name not in options.operators) or counts["passed"] == options.most:
            continue
        try:
            check(case, options.machine)
            counts["passed"] += 1
        except UnsupportedError:
            counts["refused"] += 1
        except Exception as error:
            counts["failed"] += 1
            print(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
    passing = sorted(name for name, counts in tally.items() if counts["passed"] and not counts["failed"])
    print(f"{len(passing)} operators pass on {options.machine}: {' '.join(passing)}")
    print(dict(sum(tally.values(), Counter())))


if __name__ == "__main__":
    main()
