"""Each example on the generated Verilog, against the simulator: `python -m benchmarks.cgra.verilator [MACHINE]`."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.cgra.device import Recorder, examples
from tilewright.cgra.target import CgraTarget
from tilewright.frontends.c import Source
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import load_fabric


def on_verilog(source: Source, fabric: Fabric, build: Path) -> tuple[bool, str]:
    """Whether gcc, the simulator and the Verilog agree on every call. `build` keeps the fabric's Verilator model."""
    with tempfile.TemporaryDirectory() as folder:
        agree = Recorder(CgraTarget(fabric), Path(folder)).matches_gcc(source)
        command = ["make", "-s", f"BUILD={build.absolute()}"]
        runs = [
            subprocess.run(command, cwd=each, capture_output=True, text=True) for each in sorted(Path(folder).iterdir())
        ]
    reports = [
        run.stdout[run.stdout.find("replay:") :] if not run.returncode else run.stdout + run.stderr for run in runs
    ]
    return agree and bool(runs) and not any(run.returncode for run in runs), "".join(reports)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", nargs="?", default="fusion")
    parser.add_argument("--build", type=Path, help="a folder in which to keep this machine's Verilator model")
    arguments, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        for source in examples():
            agree, report = on_verilog(source, load_fabric(arguments.machine), arguments.build or Path(folder))
            print(
                source.function,
                "agrees" if agree else "DIFFERS",
                "|",
                " | ".join(report.splitlines()[-2:] if agree else [report]),
                flush=True,
            )
            failures += not agree
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
