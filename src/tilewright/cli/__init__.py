"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.explore import explore
from tilewright.cli.launching import LaunchCommand, launch_command
from tilewright.diagnostics import TilewrightError

app = typer.Typer(
    help="Compile kernels for spatial accelerators, check them, and simulate them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run", cls=LaunchCommand, help="Compile, check and simulate, computing values.")(
    launch_command(values=True)
)
app.command(
    "plan", cls=LaunchCommand, help="The same, leaving floating-point outputs unwritten, and explaining each plan."
)(launch_command(values=False))
app.command()(explore)


@app.command()
def machine(name: Annotated[str | None, typer.Argument(metavar="[NAME | FILE]")] = None) -> None:
    """List the presets, or validate and show one machine."""
    from tilewright.machine.files import format_machine, load_machine, presets

    print(
        format_machine(load_machine(name)) if name else "".join(f"{n}\n" for n in (*presets(), "hopper", "reference")),
        end="",
    )


@app.command()
def opt(file: Path, passes: Annotated[str, typer.Option(metavar="A,B", help="The passes, in order.")] = "") -> None:
    """Run passes over kernel IR text, and print the result."""
    from tilewright.ir.passes import run_passes
    from tilewright.ir.text import format_ir, parse_ir

    module = parse_ir(file)
    run_passes(module, [name for name in map(str.strip, passes.split(",")) if name])
    print(format_ir(module), end="")


def main() -> None:
    gc.set_threshold(20_000)  # At the default, a tenth of a short run goes on collecting garbage among the imports.
    try:
        app(prog_name="tilewright")
    except TilewrightError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
