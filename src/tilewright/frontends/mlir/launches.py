"""Makes launches of an MLIR function: one for each `affine.parallel` at its top, or else one of a single program."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xdsl.ir import Block, Region, SSAValue

from tilewright.diagnostics import InputError, Location, UnsupportedError, suggest
from tilewright.frontends.mlir import tiles
from tilewright.frontends.mlir.data import argument_view
from tilewright.frontends.mlir.parsing import DYNAMIC, Function, Name, Op, read_functions
from tilewright.frontends.mlir.translate import Translator, gathers
from tilewright.frontends.refusal import Refusal
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Argument, Device, Kernel, Launch
from tilewright.ir.passes import run_passes
from tilewright.ir.text import format_ir
from tilewright.ir.verifier import InvalidIR, verify

_USUAL_TILE = 64
_READS_NOTHING = re.compile(r"(arith|math|tensor|loom)\..*|memref\.(subview|dim|cast|reinterpret_cast)")


@dataclass(frozen=True)
class _Stage:
    """The operations that every program runs, and then, unless the grid is one program, the grid's own loop."""

    prelude: Sequence[Op]
    parallel: Op | None


def run_function(
    path: Path,
    device: Device,
    inputs: Mapping[str, Array],
    *,
    name: str | None = None,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Returns the memrefs that the function writes, and its results. A memref that `inputs` lacks starts as zeros."""
    function = _choose(read_functions(path), name, Location(str(path)))
    for unknown in inputs.keys() - function.parameters.keys():
        raise InputError(
            f"`{function.name}` has no parameter `{unknown}`",
            function.location,
            hint=suggest(unknown, function.parameters),
        )
    symbols = _symbols(function, sizes or {})
    try:
        arguments = {
            key: _argument(key, value, inputs.get(key), function) for key, value in function.parameters.items()
        }
        launches = [_launch(function, stage, arguments, symbols) for stage in _stages(function)]
    except Refusal as refusal:
        raise refusal.at(function.location) from None
    written = {parameter for launch in launches for parameter in launch.kernel.written}
    if inputs:
        for missing in (
            key for key, value in function.parameters.items() if value.users and key not in {*inputs, *written}
        ):
            raise InputError(f"the inputs lack `{missing}`", function.location, hint=f"they have {', '.join(inputs)}")
    for launch in launches:
        device.run(launch)
    return {key: array for key, array in arguments.items() if key in written}


def _choose(functions: Mapping[str, Function], name: str | None, where: Location) -> Function:
    if not functions:
        raise InputError("this file defines no public `func.func`", where, hint="put the kernel in one")
    if name is None and len(functions) == 1:
        return next(iter(functions.values()))
    if name is None:
        raise InputError(
            "this file has several functions", where, hint=f"give `--function` one of {', '.join(functions)}"
        )
    if name not in functions:
        raise InputError(f"this file has no function `{name}`", where, hint=suggest(name, functions))
    return functions[name]


def _symbols(function: Function, chosen: Mapping[str, int]) -> dict[str, int]:
    """Each size divides its bound, because the kernels that have such symbols do not mask their last tile."""
    sizes = {}
    for op in (op for op in function.body.walk() if op.name == "loom.sym"):
        symbol, bound = op.attributes.get("symbol_ref"), op.attributes.get("upper_bound")
        if not (isinstance(symbol, str) and isinstance(bound, int) and bound > 0 and len(op.results) == 1):
            raise InputError("`loom.sym` needs a `symbol_ref`, an `upper_bound` and one result", op.location)
        # A size that only spaces the programs, and is no tile's, must be 1 if they are to leave nothing out.
        spaces_only = all(user.name in ("arith.muli", "arith.ceildivui") for user in op.results[0].users)
        usual = 1 if spaces_only else max(size for size in range(1, _USUAL_TILE + 1) if bound % size == 0)
        sizes[symbol] = chosen.get(symbol, usual)
        if sizes[symbol] < 1 or bound % sizes[symbol]:
            raise InputError(
                f"`{symbol}` is {sizes[symbol]}, which does not divide {bound}", op.location, hint=f"try {usual}"
            )
    for unknown in chosen.keys() - sizes.keys():
        raise InputError(
            f"there is no symbolic size `{unknown}`", function.location, hint=suggest(unknown, sizes) if sizes else None
        )
    return sizes


def _argument(key: str, parameter: Name, given: Array | None, function: Function) -> Array:
    shape, dtype = parameter.shape, parameter.dtype.numpy
    if "strided" in parameter.type or "affine_map" in parameter.type:
        raise Refusal(f"the layout of `{key}`", "take a plain memref, and a `memref.reinterpret_cast` of it")
    if given is None:
        if shape is None or DYNAMIC in shape or (not parameter.kind and parameter.users):
            raise InputError(
                f"`{key}` is a {parameter.type}, so it must be among the inputs",
                function.location,
                hint="see `--inputs`",
            )
        return np.zeros(shape, dtype)
    fits = shape is None or (
        len(shape) == given.ndim and all(a in (b, DYNAMIC) for a, b in zip(shape, given.shape, strict=True))
    )
    if not fits or not (given.dtype == dtype or given.dtype.kind in ("biuf" if parameter.dtype.is_float else "biu")):
        message = f"`{key}` is a {parameter.type}, but the input is {given.dtype} of shape {given.shape}"
        raise InputError(message, function.location, hint="check the inputs against the function's parameters")
    array = given.astype(dtype, order="C")
    cut = not parameter.dtype.is_float and given.itemsize > array.itemsize and (array != given).any()
    if cut or array.size >= 1 << 31:
        raise InputError(f"`{key}` does not fit a {parameter.type}", function.location, hint="an `index` has 32 bits")
    return array


def _stages(function: Function) -> list[_Stage]:
    *ops, end = function.body.ops
    others = [op for op in ops if op.name != "scf.parallel"]

    def repeatable(op: Op) -> bool:
        inner = (each for region in op.regions for each in region.walk())
        on_memory = any(name.kind == "memref" for each in (op, *inner) for name in each.operands)
        return not on_memory if op.name == "linalg.generic" else _READS_NOTHING.fullmatch(op.name) is not None

    if end.operands or len(others) == len(ops) or not all(map(repeatable, others)):
        return [_Stage(ops, None)]
    return [
        _Stage([each for each in ops[:place] if each in others], op) for place, op in enumerate(ops) if op not in others
    ]


def _launch(function: Function, stage: _Stage, arguments: dict[str, Array], symbols: Mapping[str, int]) -> Launch:
    """Adds an array to `arguments` for each result. Scalars and shapes become constants."""
    block = Block()
    build = Builder(block, tw.location_attribute(function.location))
    translator = Translator(build, symbols=symbols)
    buffers: dict[str, Argument] = {}

    def view(key: str, name: Name) -> tiles.View:
        buffers[key] = np.atleast_1d(arguments[key])
        return argument_view(
            build, block.insert_arg(tw.BufferType(tw.value_type(name.dtype)), len(block.args)), arguments[key].shape
        )

    for key, name in function.parameters.items():
        if not name.kind:
            translator.values[name] = build.constant(arguments[key].item(), name.dtype)
        else:
            translator.values[name] = view(key, name) if name.kind == "memref" else tiles.load(build, view(key, name))
    translator.run(stage.prelude)
    grid = _spread(translator, stage.parallel) if stage.parallel else (1, 1, 1)
    for place, name in enumerate(function.body.yields):
        tile = translator.read(translator.values[name])
        shape = [int(size) for size in map(constant_of, tile.sizes) if size is not None]
        if len(shape) < len(tile.sizes):
            raise Refusal("a result whose size depends on data", "write it to a memref, and return its size")
        arguments[key := f"result{place}"] = np.zeros(shape, name.dtype.numpy)
        tiles.store(build, view(key, name), tile)
    build.insert(tw.YieldOp())
    op = tw.KernelOp(function.name, list(buffers), Region(block))
    op.location = tw.location_attribute(function.location)
    try:
        verify(op)
    except InvalidIR as error:
        raise UnsupportedError(
            f"this has no valid counterpart in kernel IR: {error}", tw.location_of(error.op)
        ) from None
    stages = [("translate", format_ir(op))]
    run_passes(op, ["cse", "dce"])
    stages.append(("dce", format_ir(op)))
    return Launch(Kernel(op, hashlib.sha256(stages[-1][1].encode()).hexdigest(), stages=lambda: stages), grid, buffers)


def _spread(translator: Translator, op: Op) -> tuple[int, int, int]:
    """Give each iteration a program. Loops beyond the third share the grid's last axis."""
    build, ranges = translator.build, []
    build.location = tw.location_attribute(op.location)
    for dim, names in enumerate(zip(*op.groups[:3], strict=True)):
        bounds = [constant_of(translator.scalar(name)) for name in names]
        if None in bounds or not bounds[2] or gathers(op, dim):
            break
        ranges.append(range(*(int(bound or 0) for bound in bounds)))
    counters: list[SSAValue] = []
    lengths = [len(each) for each in ranges]
    for dim, steps in enumerate(ranges if all(lengths) else ()):
        place: SSAValue = build.insert(tw.ProgramIdOp(min(dim, 2))).result
        if dim >= 2:
            place = build.apply("div", place, math.prod(lengths[dim + 1 :]))
            place = build.apply("rem", place, len(steps)) if dim > 2 else place
        counters.append(build.apply("add", build.apply("mul", place, steps.step), steps.start))
    translator.sequence(op, counters)
    x, y, *rest = [*lengths[: len(counters)], 1, 1]
    return x, y, math.prod(rest)
