"""Reads MLIR with MLIR's own parser and verifier, from IREE's Python bindings, into plain Python objects.

`affine` is lowered to `scf` and `arith`, and named `linalg` operations become `linalg.generic`, on the way.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.diagnostics import InputError, Location
from tilewright.files import read_text
from tilewright.frontends.refusal import Refusal
from tilewright.ir.dtypes import DType

DYNAMIC = -(1 << 63)
"""Stands, in a shape or a list of offsets, for a number that an operand gives."""
_LOWERING = "builtin.module(inline,func.func(lower-affine,linalg-generalize-named-ops))"
_TYPE = re.compile(r"(?:(memref|tensor)<(\*x|(?:[\d?]+x)*))?(\w+)(.*)")


@dataclass(eq=False)
class Name:
    """An MLIR value."""

    type: str
    users: list[Op] = field(default_factory=list, repr=False)
    definer: Op | None = field(default=None, repr=False)

    @cached_property
    def _parts(self) -> tuple[str, ...]:
        found = _TYPE.fullmatch(self.type)
        if found is None or (found[3] != "index" and found[3] not in tuple(DType)):
            raise Refusal(f"the type `{self.type}`", f"use tensors and memrefs of index, {', '.join(DType)}")
        return found.groups("")

    @property
    def kind(self) -> str:
        """`memref`, `tensor`, or nothing for a scalar."""
        return self._parts[0]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """None if it is unranked."""
        sizes = self._parts[1].split("x")[:-1]
        return None if sizes == ["*"] else tuple(DYNAMIC if size == "?" else int(size) for size in sizes)

    @property
    def dtype(self) -> DType:
        return DType.I32 if self._parts[2] == "index" else DType(self._parts[2])


@dataclass(eq=False)
class Body:
    args: list[Name]
    ops: list[Op]

    @property
    def yields(self) -> list[Name]:
        return self.ops[-1].operands

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Name]
    results: list[Name]
    attributes: dict[str, Any]
    """Numbers, strings, arrays and splats as Python values, an affine map as its results, and the rest as text."""
    regions: list[Body]
    """Without the empty ones."""
    location: Location

    @property
    def groups(self) -> list[list[Name]]:
        """The operands, as the operation's own syntax groups them."""
        rest = iter(self.operands)
        return [[next(rest) for _ in range(size)] for size in self.attributes["operandSegmentSizes"]]


@dataclass(frozen=True)
class Function:
    name: str
    parameters: dict[str, Name]
    body: Body
    location: Location


def read_functions(path: Path) -> dict[str, Function]:
    """The file's public functions, by name."""
    try:
        ir, passes = (importlib.import_module(f"iree.compiler.{name}") for name in ("ir", "passmanager"))
    except ImportError:
        raise InputError("reading MLIR needs `iree-base-compiler`", hint="pip install 'tilewright[mlir]'") from None
    text = _without_log(read_text(str(path)))
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        try:
            module = ir.Module.parse(text)
            passes.PassManager.parse(_LOWERING).run(module.operation)
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            hint = "`tilewright opt` reads kernel IR" if "tw." in text else "the file must be valid upstream MLIR"
            raise InputError(first.message, _location(first.location, path), hint=hint) from None
        top = _Converter(ir, path).op(module.operation)
    functions = {}
    for op in top.regions[0].walk() if top.regions else ():
        if op.name == "func.func" and op.regions and op.attributes.get("sym_visibility") != "private":
            name, body = op.attributes["sym_name"], op.regions[0]
            names = _parameter_names(text, name)
            names += [f"arg{place}" for place in range(len(names), len(body.args))]
            functions[name] = Function(name, dict(zip(names, body.args, strict=False)), body, op.location)
    return functions


def _parameter_names(text: str, function: str) -> list[str]:
    """MLIR's parser drops them. Comments, such as FileCheck's, may hold the same header."""
    code = re.sub(r'("(?:[^"\\\n]|\\.)*")|//.*', r"\1", text)
    header = re.search(rf'func\.func\s+(?:public\s+)?@"?{re.escape(function)}"?\s*\(', code)
    return re.findall(r"%([-\w$.]+)\s*:", code[header.end() :]) if header else []


def _without_log(text: str) -> str:
    """helion-mlir prints its module in the middle of a log. The module keeps its line numbers."""
    found = re.search(r"^=== MLIR Dump ===$(.*^\})", text, re.MULTILINE | re.DOTALL)
    return "\n" * text.count("\n", 0, found.start(1)) + found[1] if found else text


def _location(location: Any, path: Path) -> Location:
    """An operation that says where it came from keeps that place."""
    found = re.search(r'"([^"]*)":(\d+):(\d+)', str(location))
    if found is None:
        return Location(str(path))
    return Location(str(path) if found[1] == "-" else found[1], int(found[2]), int(found[3]))


@dataclass
class _Converter:
    ir: Any
    path: Path
    names: dict[Any, Name] = field(default_factory=dict)

    def _define(self, values: Any) -> list[Name]:
        return [self.names.setdefault(self.ir.Value(value), Name(str(value.type))) for value in values]

    def op(self, source: Any) -> Op:
        location = _location(source.location, self.path)
        if any(len(region.blocks) > 1 for region in source.regions):
            raise Refusal("branching between blocks", "use `scf.if`, `scf.for` and `scf.while`").at(location)
        attributes = {name: self._attribute(source.attributes[name]) for name in source.attributes}
        op = Op(source.name, self._define(source.operands), self._define(source.results), attributes, [], location)
        for name in op.operands:
            name.users.append(op)
        for name in op.results:
            name.definer = op
        for block in (block for region in source.regions for block in region.blocks):
            op.regions.append(
                Body(self._define(block.arguments), [self.op(each.operation) for each in block.operations])
            )
        return op

    def _attribute(self, attribute: Any) -> Any:
        ir = self.ir
        if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr | ir.FlatSymbolRefAttr):
            return attribute.value
        if isinstance(attribute, ir.DenseI32ArrayAttr | ir.DenseI64ArrayAttr):
            return list(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return [self._attribute(each) for each in attribute]
        if isinstance(attribute, ir.AffineMapAttr):
            return [str(result) for result in attribute.value.results]
        if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
            return self._attribute(attribute.get_splat_value())
        return str(attribute)
