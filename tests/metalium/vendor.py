"""Run emitted folders on Tenstorrent's runtime, many to one process, since opening a device is slow."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tilewright.mesh.metalium import code_bytes
from tilewright.mesh.program import Role

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parents[2] / "shared" / "tenstorrent" / "vendor-python"
CHIPS = ("wormhole", "blackhole")


@dataclass
class Result:
    folder: Path
    error: str | None
    code_bytes: dict
    """What each role's binaries take."""

    @property
    def outputs(self):
        assert self.error is None, f"{self.folder}:\n{self.error}"
        with np.load(self.folder / "outputs.npz") as arrays:
            return dict(arrays)

    def check_size(self, program):
        """The program was built, and no binary is larger than the compiler thought that it could be."""
        assert self.error is None, f"{self.folder}:\n{self.error}"
        for role in Role:
            assert self.code_bytes[role] <= code_bytes(program, role), f"{self.folder}: {role}"


def require(device):
    """Skip the test unless `device` (mock, wolfpine or ttsim) can run here."""
    if not SCRIPT.exists():
        stop = pytest.fail if os.environ.get("TILEWRIGHT_REQUIRE_VENDOR") == "1" else pytest.skip
        stop("../shared/tenstorrent/vendor-python, which runs Tenstorrent's runtime, is not beside the repository")
    if device == "ttsim" and not os.environ.get("TTSIM_DIR"):
        pytest.skip("set TTSIM_DIR to the folder that holds CHIP/libttsim.so")


def run_script(device, chip, script, *arguments):
    """Run a script in the vendor's interpreter, with its two streams as one."""
    require(device)
    command = [SCRIPT, device, chip, script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")


def run_folders(device, chip, folders):
    """Run each folder's host.py, and give a `Result` for each. One that aborts or hangs does not stop the rest."""
    folders, results = list(folders), []
    while pending := folders[len(results) :]:
        with tempfile.NamedTemporaryFile("r") as log:
            process = run_script(device, chip, HERE / "vendor_batch.py", log.name, *pending)
            records = [json.loads(line) for line in log]
        results += [Result(folder, **record) for folder, record in zip(pending, records, strict=False)]
        # A long batch may run out of time in any folder, so only the first of a batch takes the blame.
        if not records:
            results.append(Result(pending[0], f"exit status {process.returncode}\n{process.stdout[-3000:]}", {}))
    return results
