"""The examples, at awkward sizes, against their own NumPy and torch references."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    "command",
    [
        "attention.py --heads 2 --length 256",
        "attention.py --batch 2 --heads 4 --kv-heads 2 --length 200 --causal",
        "decode.py --batch 3 --heads 6 --kv-heads 2 --length 300 --unequal",
        "decode.py --batch 3 --heads 6 --kv-heads 2 --length 300 --unequal --splits 4",
        "mamba.py --batch 2 --length 256 --heads 4 --head-size 32 --state 64",
        "helion/matmul.py -m 100 -n 70 -k 90",
        "helion/attention.py --batch 2 --heads 4 --kv-heads 2 --length 200 --causal",
        "helion/decode.py --batch 3 --length 300",
        "helion/decode.py --batch 3 --length 300 --splits 3",
        "helion/mamba.py --batch 2 --length 256 --heads 4 --head-size 32 --state 64",
    ],
)
def test_example(device, monkeypatch, capsys, command):
    if command.startswith("helion"):
        pytest.importorskip("helion")
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
    assert device.launches
    assert float(capsys.readouterr().out.split()[-1]) < 5e-3
