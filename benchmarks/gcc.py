"""Runs a C program twice: as gcc builds it, and with one function on a device."""

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.frontends.c import Source, run_program
from tilewright.ir.launch import Device


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes


def with_gcc(source: Source, arguments: Sequence[str] = ()) -> Outcome:
    compiler = "gcc" if all(file.suffix == ".c" for file in source.files) else "g++"
    flags = [*(f"-I{folder}" for folder in source.includes), *(f"-D{macro}" for macro in source.defines)]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        subprocess.run([compiler, "-w", "-ffp-contract=off", *flags, *source.files, "-lm", "-o", program], check=True)
        done = subprocess.run([program, *arguments], capture_output=True)
    return Outcome(done.returncode, done.stdout, done.stderr)


def on_device(source: Source, device: Device, arguments: Sequence[str] = ()) -> Outcome:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        status = run_program(source, device, arguments, stdout=stdout, stderr=stderr)
        stdout.seek(0), stderr.seek(0)
        return Outcome(status, stdout.read(), stderr.read())
