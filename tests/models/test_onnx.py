"""ONNX models, against ONNX's own node tests and its reference evaluator."""

import json
import sys

import numpy as np
import pytest

from tests.metalium.vendor import run_script
from tilewright.cli import main

onnx = pytest.importorskip("onnx")

MODULES = """abs acos acosh add and_ argmin asin asinh atan atanh batch_normalization ceil clip concat conv cos cosh
    cumsum div elu erf exp expand flatten floor gather gatherelements gelu gemm globalaveragepool hardsigmoid
    instance_normalization layernormalization leakyrelu log matmul maxpool mean mul neg not_ or_ pad pow prelu
    reciprocal reducemax reducemean reducesum relu reshape round selu sigmoid sign sin sinh slice softmax softplus
    split sqrt squeeze sub sum tan tanh tile transpose trilu unsqueeze where"""

NETWORK = """
<ir_version: 10, opset_import: ["" : 20]>
network (float[N, 3, 40, 10] image, float[N, 5] offset) => (float[N, 5] scores) {
    features = Conv <pads = [1, 1, 1, 1]> (image, filters, bias)
    active = Relu(features)
    halved = Conv <strides = [2, 2]> (active, more)
    pooled = GlobalAveragePool(halved)
    flat = Flatten(pooled)
    logits = Gemm <transB = 1> (flat, classes, offset)
    scores = Softmax(logits)
}"""
WEIGHTS = {"filters": (32, 3, 3, 3), "bias": (32,), "more": (32, 32, 3, 3), "classes": (5, 32)}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.fixture
def network(tmp_path, monkeypatch):
    """The model and its inputs, as files in the working folder."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(NETWORK)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(normal(*s) / 8, name) for name, s in WEIGHTS.items())
    onnx.save(model, "model.onnx")
    np.savez("in.npz", image=normal(1, 3, 40, 10), offset=normal(1, 5))
    return model


@pytest.fixture
def command(monkeypatch, capsys):
    def run(words=""):
        monkeypatch.setattr(sys, "argv", f"tilewright run model.onnx --inputs in.npz {words}".split())
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, capsys.readouterr().err

    return run


def assert_right(model, inputs="in.npz", outputs="out.npz", tolerance=2e-3):
    from onnx.reference import ReferenceEvaluator

    (expected,) = ReferenceEvaluator(model).run(None, dict(np.load(inputs)))
    np.testing.assert_allclose(np.load(outputs)["scores"], expected, atol=tolerance)


def test_the_first_node_tests_of_seventy_operators():
    from benchmarks.models.onnx_nodes import cases, check, operator_of
    from tilewright.diagnostics import UnsupportedError

    passed = {}
    for case in cases(MODULES.split()):
        if passed.get(name := operator_of(case), 0) < 2:
            try:
                check(case, "reference")
            except UnsupportedError:
                continue
            passed[name] = passed.get(name, 0) + 1
    assert len(passed) >= 70


def test_a_negative_pad_crops_first(command, tmp_path, monkeypatch):
    """The values are ONNX Runtime's. PyTorch would wrap round to the elements that are cropped."""
    monkeypatch.chdir(tmp_path)
    graph = 'crop (float[5] x) => (float[5] y) <int64[2] pads = {2, -2}> { y = Pad <mode = "wrap"> (x, pads) }'
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}'), "model.onnx")
    np.savez("in.npz", x=np.float32([1, 2, 3, 4, 5]))
    assert command("--machine reference --outputs out.npz")[0] == 0
    assert np.load("out.npz")["y"].tolist() == [2, 3, 1, 2, 3]


def test_the_command_runs_a_model_and_shows_each_layer(network, command):
    status, errors = command("--outputs out.npz --json run.json --top-k 1")
    assert status == 0 and "[1/6] features" in errors
    assert_right(network)
    with open("run.json") as file:
        launches = json.load(file)["launches"]
    assert [each["layer"] for each in launches] == ["features", "features", "halved", "pooled", "logits", "scores"]
    assert launches[1]["kernel"] == "conv_relu"


@pytest.mark.vendor
def test_the_emitted_model_takes_new_inputs_on_ttsim(network, command, tmp_path):
    assert command("--emit out --top-k 1")[0] == 0
    assert "l1-height" in (tmp_path / "out/001-conv_relu/host.py").read_text()
    np.savez("new.npz", image=normal(1, 3, 40, 10, seed=1), offset=normal(1, 5, seed=2))
    process = run_script("ttsim", "wormhole", tmp_path / "out/model.py", "--inputs", tmp_path / "new.npz")
    assert process.returncode == 0, process.stdout[-3000:]
    assert_right(network, "new.npz", "out/outputs.npz")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imag": normal(1)}, "did you mean `image`?"),
        ({"offset": None}, "the inputs lack `offset`, which is float32 of shape (N, 5)"),
        ({"offset": normal(1, 6)}, "must be float32 of shape (N, 5), but is float32 of shape (1, 6)"),
        ({"offset": np.zeros((1, 5))}, "convert it to float32"),
        ({"offset": normal(2, 5)}, "the size `N` is 1 in `image`, but 2 in `offset`"),
    ],
)
def test_wrong_inputs(network, command, changes, message):
    np.savez("in.npz", **{name: array for name, array in {**np.load("in.npz"), **changes}.items() if array is not None})
    status, errors = command()
    assert status == 2 and message in errors


@pytest.mark.parametrize("length", [0, 7, 5000])
def test_a_truncated_model(network, command, tmp_path, length):
    (tmp_path / "model.onnx").write_bytes(network.SerializeToString()[:length])
    status, errors = command()
    assert status == 2 and "model.onnx: error: this is not a valid ONNX model" in errors


def test_a_malformed_model(network, command):
    network.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(normal(32, 7, 3, 3), "more"))
    onnx.save(network, "model.onnx")
    status, errors = command()
    assert status == 2 and "`Conv` in `halved` is malformed" in errors


def test_unsupported_operators_are_listed_together(network, command):
    network.graph.node[1].op_type, network.graph.node[-1].op_type = "Det", "NonZero"
    onnx.save(network, "model.onnx")
    status, errors = command()
    assert status == 2 and "`Det`, in `active`" in errors and "`NonZero`, in `scores`" in errors
