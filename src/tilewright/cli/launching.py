"""The `run` and `plan` commands."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tilewright.diagnostics import InputError, Location
from tilewright.jobs import Job

if TYPE_CHECKING:
    from tilewright.pipeline.run import Run

_MOST_DESCRIBED = 20


class LaunchCommand(TyperCommand):
    """Remembers what followed `--`, which tells a C program's arguments from its further source files."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["after_dashes"] = len(args) - 1 - args.index("--") if "--" in args else 0
        return super().parse_args(ctx, args)


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def launch_command(values: bool) -> Callable[..., None]:
    def command(
        context: typer.Context,
        file: Annotated[
            Path, typer.Argument(metavar="FILE", help="A Python script, C or C++ sources, ONNX, MLIR, or a graph.")
        ],
        arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the program.")] = None,
        machine: Annotated[str | None, _option("NAME|FILE", "See `tilewright machine`.")] = None,
        json_file: Annotated[Path | None, _option("FILE", "Write each launch's figures and plan.", "--json")] = None,
        report: Annotated[Path | None, _option("FILE.html", "Write a page that shows where the time goes.")] = None,
        trace: Annotated[Path | None, _option("FILE", "Write a timeline for Perfetto.")] = None,
        emit: Annotated[Path | None, _option("DIR", "Write what runs on the machine itself.")] = None,
        dump_ir: Annotated[Path | None, _option("DIR", "Write what each stage of the compiler made.")] = None,
        plan: Annotated[Path | None, _option("FILE", "Pin a plan, or those that --json wrote.", "--plan")] = None,
        top_k: Annotated[int | None, _option("N", "The most candidates to simulate (8), and to emit (1).")] = None,
        seed: Annotated[int, _option("N", "For the search (0).", "--seed")] = 0,
        no_cache: Annotated[bool, typer.Option("--no-cache", help="Compile afresh.")] = False,
        cores: Annotated[str | None, _option("XxY", "Use only this grid of cores.")] = None,
        l1_budget: Annotated[int | None, _option("BYTES", "Use at most this much of each core's L1.")] = None,
        fidelity: Annotated[str | None, _option("lofi|hifi2|hifi3|hifi4", "By default the most accurate.")] = None,
        accumulate: Annotated[str, _option("fp32|bf16", "The accumulator's type (fp32).")] = "fp32",
        tensor: Annotated[list[str] | None, _option("NAME=FORMAT,LAYOUT", "How one tensor is stored.")] = None,
        reassociate: Annotated[bool, typer.Option("--reassociate", help="On a CGRA: reorder float sums.")] = False,
        function: Annotated[str | None, _option("NAME", "For C and MLIR: the function to run on the machine.")] = None,
        include: Annotated[list[str] | None, _option("DIR", "For C: look for headers here.", "-I")] = None,
        define: Annotated[
            list[str] | None, _option("NAME[=VALUE]", "A macro of C, or a tile size of MLIR.", "-D")
        ] = None,
        inputs: Annotated[Path | None, _option("IN.npz", "For ONNX and MLIR: the arguments, by name.")] = None,
        outputs: Annotated[Path | None, _option("OUT.npz", "For ONNX and MLIR: write the results here.")] = None,
        prove: Annotated[
            float | None, _option("SECONDS", "For a graph: give CP-SAT each II below the mapper's.", "--prove")
        ] = None,
    ) -> None:
        words = arguments or []
        count = max(len(words) - context.meta["after_dashes"], 0)
        job = Job(file, words[:count], words[count:], function, include or (), define or (), inputs, outputs, prove)
        kind = job.kind()
        written = {"--json": json_file, "--report": report, "--trace": trace, "--outputs": outputs}
        _check_destinations(written, [emit, dump_ir], [file, *map(Path, job.further), inputs, Path(machine or "")])
        from tilewright.pipeline.run import Run
        from tilewright.pipeline.settings import Settings
        from tilewright.report import summary
        from tilewright.target import Effects

        settings = Settings(
            machine=machine or kind.machine,
            cores=cores,
            fidelity=fidelity,
            accumulate=accumulate,
            tensors=dict(map(_assignment, tensor or ())),
            l1_budget=l1_budget,
            plan=plan,
            top_k=top_k,
            seed=seed,
            reassociate=reassociate,
            cache=not no_cache,
        )
        described: set[str] = set()

        def describe(program: Any, result: Any) -> None:
            if program.launch.stage:
                print(summary.progress(result, program.launch.stage), file=sys.stderr)
            elif program.launch.signature not in described and len(described) < _MOST_DESCRIBED:
                described.add(program.launch.signature)
                print(summary.describe(result, run.name, explained=not values), file=sys.stderr)

        # The program may change its working folder.
        paths = json_file, report, trace, emit, dump_ir
        json_file, report, trace, emit, dump_ir = (path and path.absolute() for path in paths)
        effects = Effects.ALL if values else Effects.INTEGERS
        run = Run(settings, effects, emit=emit, dump=dump_ir, listener=describe, profile=bool(report or trace))
        status = kind.execute(job, run)
        _account_for(run, json_file, report, trace)
        if status:
            raise typer.Exit(status)
        run.finish()

    return command


def _check_destinations(files: dict[str, Path | None], folders: list[Path | None], sources: list[Path | None]) -> None:
    """Before the work starts: each can be written, and none would replace another, or what the run reads."""
    from tilewright.files import check_writable

    taken = {path.resolve(): "this run reads" for path in sources if path and os.path.isfile(path)}
    for folder in filter(None, folders):
        check_writable(folder, folder=True)
    for option, path in ((option, path) for option, path in files.items() if path):
        check_writable(path)
        if (use := taken.get(path.resolve())) and (path.is_file() or not path.exists()):
            raise InputError(f"`{option}` would replace a file that {use}", Location(str(path)), hint="name another")
        taken[path.resolve()] = f"`{option}` writes"


def _account_for(run: "Run", json_file: Path | None, report: Path | None, trace: Path | None) -> None:
    """Print the run's total, and write the files that were asked for."""
    from tilewright.files import write_file
    from tilewright.report import summary

    if len(run.launches) != 1:
        print(summary.total(run.launches), file=sys.stderr)
    if json_file:
        write_file(json_file, json.dumps(run.to_json(), indent=2) + "\n")
    if report:
        run.report().save(report)
    if trace:
        run.report().save_trace(trace)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, storage = text.partition("=")
    if not (name.strip() and equals):
        raise InputError(f"`--tensor {text}` does not name a tensor", hint="write it as in `--tensor b_ptr=bfp8,dram`")
    return name.strip(), storage
