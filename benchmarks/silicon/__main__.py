"""Compare the simulator with measurements of real cards, or fit a machine to them. docs/calibration.md has examples."""

import argparse
import sys
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np

from benchmarks.silicon.cases import LEFT_OUT, Case, by_group, read_records, summarise
from benchmarks.silicon.fit import cross_validate, errors_of, fit, value_of, with_value
from benchmarks.silicon.matmuls import CHIPS, Gemm, gemms
from benchmarks.silicon.suites import UNFITTED, read_measurements
from tilewright.diagnostics import InputError, TilewrightError
from tilewright.ir.index import ceil_div
from tilewright.machine.files import load_mesh, save_machine
from tilewright.machine.mesh import Mesh

_MOST_CASES = 400
_HEADING = f"{'simulated against measured':44} {'rows':>5} {'error':>7} {'bias':>7} {'worst':>7}"


def predict(options: argparse.Namespace) -> None:
    """Print the nanoseconds of each row of a file in the form of gemm_flops.csv."""
    for row in list(read_records(options.rows, Gemm)):
        case = row.case()
        print(f"{case.simulate(load_mesh(options.machine or case.chip)):.0f}")


def compare(options: argparse.Namespace) -> None:
    """Print a machine's errors on each group of measurements."""
    cases = [case for _, cases in read_measurements(options.paths) for case in cases]
    print(_HEADING)
    for chip in [options.chip] if options.chip else CHIPS.values():
        own = [case for case in cases if case.chip == chip]
        _report(own, errors_of(load_mesh(options.machine or chip), own), options.each)


def calibrate(options: argparse.Namespace) -> None:
    """Fit the fields that the measurements can tell, and write a machine file."""
    machine, stages = load_mesh(options.machine or options.chip), []
    for suite, cases in read_measurements(options.paths):
        own = [case for case in cases if case.chip == options.chip and case.group != LEFT_OUT and case.is_for_fitting]
        fields = [field for field in suite.fields if value_of(machine, field)]  # A fit scales what is there.
        stages += [(fields, own[:: ceil_div(len(own), _MOST_CASES)])] if own and fields else []
    if not stages:
        hint = "check `--chip`, and include GEMMs of up to 3072 a side"
        raise InputError(f"none of the measurements can be fitted to for {options.chip}", hint=hint)
    for fields, cases in stages:
        earlier, machine = machine, fit(machine, fields, cases)
        before, after = (np.expm1(np.abs(errors_of(which, cases)).mean()) for which in (earlier, machine))
        print(f"{len(cases)} measurements: the error was {before:.1%}, and is {after:.1%}")
        for field in fields:
            print(f"    {field} = {value_of(machine, field):g}, from {value_of(earlier, field):g}", flush=True)
    save_machine(machine, options.output)


def validate(options: argparse.Namespace) -> None:
    """Cross-validate the GEMM fields over shapes, starting each fit from values that owe nothing to the rows."""
    cases, results = [case for case in gemms(options.rows) if case.group != LEFT_OUT], {}
    print(_HEADING)
    for chip in CHIPS.values():
        if own := [case for case in cases if case.chip == chip]:
            results[chip] = own, cross_validate(_unfitted(chip), tuple(UNFITTED), own, options.folds)
            _report(*results[chip], options.each)
    if not results:
        raise InputError(f"`{options.rows}` has no rows to validate", hint="give a file like gemm_flops.csv")
    print(f"{'all':44} {summarise(np.concatenate([errors for _, errors in results.values()]))}")
    if options.plot:
        from benchmarks.silicon.plot import plot

        plot(results, options.plot)


def _unfitted(chip: str) -> Mesh:
    return reduce(lambda machine, entry: with_value(machine, *entry), UNFITTED.items(), load_mesh(chip))


def _report(cases: Sequence[Case], errors: np.ndarray, each: bool) -> None:
    error_of = dict(zip(map(id, cases), errors, strict=True))
    for (chip, group), members in by_group(cases).items():
        print(f"{chip:10} {group:33} {summarise([error_of[id(case)] for case in members])}", flush=True)
        for case in members if each else ():
            print(f"    {case.name:72} {case.measured:12.1f} {np.expm1(error_of[id(case)]):+7.1%}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.silicon", description=__doc__)
    commands, on = parser.add_subparsers(required=True), {}
    for command in (predict, compare, calibrate, validate):
        on[command] = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        on[command].set_defaults(command=command)
    for command in (predict, validate):
        on[command].add_argument("rows", type=Path, metavar="ROWS.csv")
    for command in (compare, calibrate):
        on[command].add_argument("paths", type=Path, nargs="+", metavar="PATH", help="a measurement file, or a folder")
        on[command].add_argument("--chip", choices=CHIPS.values(), required=command is calibrate, help="whose rows")
    for command in (predict, compare, calibrate):
        on[command].add_argument("--machine", metavar="FILE", help="a machine file, in place of the chip's preset")
    for command in (compare, validate):
        on[command].add_argument("--each", action="store_true", help="print every measurement")
    on[calibrate].add_argument("--output", required=True, metavar="FILE", help="the machine file to write")
    on[validate].add_argument("--folds", type=int, choices=range(2, 11), default=3, metavar="N", help="2 to 10 (3)")
    on[validate].add_argument("--plot", type=Path, metavar="FILE.svg", help="plot predicted against measured")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
    except TilewrightError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
