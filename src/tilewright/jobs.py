"""What `run`, `plan` and `explore` do with each kind of file."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.diagnostics import InputError, Location

if TYPE_CHECKING:
    from tilewright.pipeline.run import Run


@dataclass(frozen=True)
class Job:
    """A file, and what the command line says about reading and running it."""

    file: Path
    further: Sequence[str] = ()
    """The words after the file and before `--`."""
    arguments: Sequence[str] = ()
    function: str | None = None
    includes: Sequence[str] = ()
    defines: Sequence[str] = ()
    inputs: Path | None = None
    outputs: Path | None = None
    prove: float | None = None

    def kind(self) -> Kind:
        where = Location(str(self.file))
        if not self.file.is_file():
            raise InputError("there is no such file", where, hint="check the path")
        if (kind := _KINDS.get(self.file.suffix.lower())) is None:
            hint = f"give a file that ends in {', '.join(_KINDS)}"
            raise InputError("cannot tell from its name what this file holds", where, hint=hint)
        given = {
            "--function": self.function,
            "-I": self.includes,
            "-D": self.defines,
            "--inputs": self.inputs,
            "--outputs": self.outputs,
            "--prove": self.prove,
            "ARGS": [*self.further, *self.arguments],
        }
        for option in (option for option, value in given.items() if value and option not in kind.options):
            hint = "put the program's own options after `--`" if "ARGS" in kind.options else "leave it out"
            raise InputError(f"`{option}` does not apply to a {self.file.suffix} file", where, hint=hint)
        return kind


@dataclass(frozen=True)
class Kind:
    machine: str
    """The default."""
    options: Sequence[str]
    execute: Callable[[Job, Run], int]
    """Returns the program's exit status, as a shell reports it."""


def _run_script(job: Job, run: Run) -> int:
    from tilewright.pipeline.scripts import run_script

    return run_script(job.file, [*job.further, *job.arguments], run)


def _run_c(job: Job, run: Run) -> int:
    from tilewright.frontends.c import Source, run_program

    if job.function is None:
        hint = "name it with `--function NAME`"
        raise InputError("cannot tell which function is to run on the machine", Location(str(job.file)), hint=hint)
    source = Source([job.file, *map(Path, job.further)], job.function, job.includes, job.defines)
    if (status := run_program(source, run, job.arguments)) < 0:
        print(f"{job.file}: the program was killed by signal {-status}: {signal.strsignal(-status)}", file=sys.stderr)
    return 128 - status if status < 0 else status


def _run_mlir(job: Job, run: Run) -> int:
    from tilewright.frontends.mlir.launches import run_function

    sizes = {}
    for name, _, value in (each.partition("=") for each in job.defines):
        if not value.isdecimal():
            raise InputError(f"`-D {name}` needs a whole number", hint="write it as in `-D tile_m=128`")
        sizes[name] = int(value)
    return _with_arrays(job, lambda inputs: run_function(job.file, run, inputs or {}, name=job.function, sizes=sizes))


def _run_onnx(job: Job, run: Run) -> int:
    from tilewright.pipeline.models import run_onnx

    return _with_arrays(job, lambda inputs: run_onnx(job.file, run, inputs))


def _with_arrays(job: Job, compute: Callable[[dict[str, Any] | None], Mapping[str, Any]]) -> int:
    from tilewright.pipeline.arrays import load_arrays, save_arrays

    if job.outputs and not job.inputs:
        raise InputError("`--outputs` needs `--inputs`", hint="save the inputs by name with `numpy.savez`")
    results = compute(load_arrays(job.inputs) if job.inputs else None)
    if job.outputs:
        save_arrays(job.outputs, results)
    return 0


def _map_graph(job: Job, run: Run) -> int:
    from tilewright.report.summary import describe

    print(describe(run.map_graph(job.file, job.prove), run.name, explained=False), file=sys.stderr)
    return 0


_KINDS = {
    ".json": Kind("mesh-cgra-4x4", ("--prove",), _map_graph),
    ".py": Kind("wormhole", ("ARGS",), _run_script),
    **dict.fromkeys((".c", ".cpp", ".cc", ".cxx"), Kind("fusion-fp", ("ARGS", "--function", "-I", "-D"), _run_c)),
    ".onnx": Kind("wormhole", ("--inputs", "--outputs"), _run_onnx),
    ".mlir": Kind("wormhole", ("--function", "-D", "--inputs", "--outputs"), _run_mlir),
}
