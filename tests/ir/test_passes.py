import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.diagnostics import InputError
from tilewright.ir.passes import PASSES, run_passes
from tilewright.ir.text import format_ir, parse_ir

CASES = Path(__file__).parent / "filecheck"


@pytest.mark.parametrize("name", PASSES)
def test_pass(name):
    path = CASES / f"{name}.mlir"
    module = parse_ir(path)
    run_passes(module, path.read_text().splitlines()[0].removeprefix("// PASSES: ").split(","))
    command = [sys.executable, "-m", "filecheck", str(path)]
    result = subprocess.run(command, input=format_ir(module), text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_misspelt_pass():
    with pytest.raises(InputError, match="did you mean `close-inductions`"):
        run_passes(parse_ir(CASES / "dce.mlir"), ["close-induction"])
