"""Damaged files of every kind are either run or diagnosed. `TILEWRIGHT_FUZZ=N` tries N of each."""

import json
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from examples.matmul import matmul_kernel
from tilewright.machine.files import format_machine
from tilewright.pipeline.arrays import load_arrays
from tilewright.pipeline.models import run_onnx

EXAMPLES = Path(__file__).parents[2] / "examples"
COUNT = int(os.environ.get("TILEWRIGHT_FUZZ", 20))
ODD = ("", "0", "-1", "3", "0.5", "99999999999", "true", "[]", "{}", '""')


def with_a_word_changed(text, chooser):
    tokens = re.findall(r'"[^"\n]*"|[%@!\w.-]+|\s+|.', re.sub(r"(//|#) .*", "", text))
    words = [place for place, token in enumerate(tokens) if re.search(r"\w", token)]
    place = chooser.choice(words)
    alike = [tokens[other] for other in words if tokens[other][0] == tokens[place][0]]
    tokens[place] = chooser.choice(chooser.choice([ODD, alike]))
    return "".join(tokens).encode()


def with_a_byte_changed(content, chooser):
    place = chooser.randrange(len(content))
    return content[:place] + bytes([content[place] ^ 1 << chooser.randrange(8)]) + content[place + 1 :]


def fuzz(path, original, use):
    path.write_bytes(original if isinstance(original, bytes) else original.encode())
    use(path)
    damage, faults = with_a_byte_changed if isinstance(original, bytes) else with_a_word_changed, {}
    for seed in range(COUNT):
        path.write_bytes(damage(original, random.Random(seed)))
        try:
            with suppress(tw.TilewrightError):
                use(path)
        except Exception as error:
            faults[seed] = error
    if faults:
        raise ExceptionGroup(f"seeds {list(faults)}", list(faults.values()))


def plan_matmul(**options):
    tensor = tw.Tensor((64, 64), "bf16")
    return tw.compile(matmul_kernel, (1, 1), tensor, tensor, tensor, 64, 64, 64, BLOCK=64, top_k=1, **options)


def test_meshes(tmp_path):
    fuzz(tmp_path / "m.toml", format_machine(tw.load_machine("wormhole")), lambda path: plan_matmul(machine=path))


def test_fabrics(tmp_path):
    fuzz(tmp_path / "m.toml", format_machine(tw.load_machine("fusion")), tw.load_machine)


def test_plans(tmp_path):
    fuzz(tmp_path / "p.json", json.dumps(plan_matmul().plan.to_json()), lambda path: plan_matmul(plan=path))


def test_studies(tmp_path):
    from tilewright.explore.study import read_study

    text = (EXAMPLES / "studies/mesh.toml").read_text().replace('"../', f'"{EXAMPLES}/')
    fuzz(tmp_path / "s.toml", text, read_study)


def test_arrays(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", a=np.arange(9))
    fuzz(tmp_path / "a.npz", (tmp_path / "a.npz").read_bytes(), load_arrays)


def test_mlir(tmp_path):
    pytest.importorskip("iree.compiler", reason="needs the mlir extra")
    from tilewright.frontends.mlir.launches import run_function

    with tw.simulate("reference", values=False) as run:
        fuzz(tmp_path / "k.mlir", (EXAMPLES / "mlir/matmul.mlir").read_text(), lambda path: run_function(path, run, {}))


def test_onnx(tmp_path):
    parser = pytest.importorskip("onnx.parser", reason="needs the onnx extra")
    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        m (float[1,2,4,4] x, float[2,2,3,3] w) => (float[2,4] y) <int64[2] s = {2, 4}> {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)  r = Reshape(c, s)  y = Softmax<axis = 1>(r) }""")
    with tw.simulate("reference") as run:
        fuzz(tmp_path / "m.onnx", model.SerializeToString(), lambda path: run_onnx(path, run, None))
