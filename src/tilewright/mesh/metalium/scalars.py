"""Print scalar code, in the kernel's own types. A float narrower than 32 bits is held in a `float`, already rounded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.ir.primitives import CONVERSIONS, PRIMITIVES
from tilewright.machine.formats import Format
from tilewright.mesh.metalium.movement import block, format_type
from tilewright.mesh.metalium.printer import Printer, float_literal
from tilewright.mesh.metalium.scope import Scope
from tilewright.mesh.program import ScalarCode
from tilewright.mesh.scalar_ops import (
    COLUMN,
    ROW,
    Accumulate,
    Compute,
    Deposit,
    Evaluate,
    Fetch,
    Get,
    Literal,
    Put,
    Report,
    Step,
)
from tilewright.mesh.tensors import DeviceTensor

_WINDOW_BYTES = 128
"""The staging memory that a `tw::Window` takes."""

_ENCODINGS = {DType.F8E4M3: "tw::f8e4m3", DType.F8E5M2: "tw::f8e5m2", DType.BF16: "tw::bf16", DType.F16: "tw::f16"}
_OPERATORS = {"and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@dataclass(frozen=True)
class _Value:
    text: str
    dtype: DType


def print_scalar_code(out: Printer, scope: Scope, code: ScalarCode) -> None:
    out.include("tw_elements.h", "tw_scalar.h")
    with out.block():
        _ScalarPrinter(out, scope.inner()).print(code)


class _ScalarPrinter:
    def __init__(self, out: Printer, scope: Scope) -> None:
        self.out, self.scope = out, scope
        self.values: dict[str, _Value] = {}
        self.memories: dict[Fetch | Deposit, str] = {}
        self.by_lines: Fetch | Deposit | None = None
        """The access that moves a row of a face at a time, if there is one."""
        self._row = "", Expr(), Expr()
        """The block, row and column that it moves from or to."""
        self.carried: dict[Accumulate, list[_Value]] = {}

    def print(self, code: ScalarCode) -> None:
        self._declare_state(code)
        self.by_lines = lines = next((step for step in self.memories if step.by_lines), None)
        heads = []
        for counter, count in ((ROW, code.rows), (COLUMN, code.columns)):
            limit, declaration = self.scope.spell(count), self.scope.define(counter, (0, self.scope.range(count)[1]))
            name = self.scope.names[counter]
            advance = f"{name} += tw::FACE" if lines and counter == COLUMN else f"{name}++"
            heads.append(f"for ({declaration} = tw::start(); {name} < {limit}; {advance})")
        self.out.line(heads[0])
        with self.out.block(heads[1]):
            self._steps(code.steps)
        if isinstance(lines, Fetch):
            self.out.line(f"{self.memories[lines]}.finish();")

    def _declare_state(self, code: ScalarCode) -> None:
        """What lasts from one element to the next: the row that each fetch read last, and each scan's results."""
        fetches: list[Step] = [step for step in code.steps if isinstance(step, Fetch)]
        for step in code.steps:
            if isinstance(step, Deposit) and (fetch := _fetch_of(step, code)):
                self.memories[step] = self.memories[fetch]
            elif isinstance(step, Fetch | Deposit):
                is_own = isinstance(step, Fetch) and not step.by_lines
                offset = _WINDOW_BYTES * (fetches.index(step) if is_own else len(fetches))
                assert code.staging and offset + _WINDOW_BYTES <= code.staging.bytes, "the staging buffer is too small"
                name = self.memories[step] = self.scope.fresh(step.tensor.name)
                window = f"get_write_ptr({self.out.buffer(code.staging)}) + {offset}"
                kind = _elements_type(step.tensor)
                self.out.line(
                    f"tw::Lines<{kind}> {name}{{{window}}};" if step.by_lines else f"{kind} {name}{{{{{window}}}}};"
                )
            elif isinstance(step, Accumulate):
                results = zip(step.names, step.dtypes, strict=True)
                self.carried[step] = [_Value(self.scope.fresh(name), dtype) for name, dtype in results]
                for value in self.carried[step]:
                    self.out.line(f"{_type(value.dtype)} {value.text} = 0;")

    def _steps(self, steps: Iterable[Step]) -> None:
        for step in steps:
            match step:
                case _ if self.by_lines and self._line(step, self.by_lines):
                    pass
                case Accumulate():
                    self._accumulate(step)
                case Put(value, target, row, column):
                    place = block(self.out, self.scope, target, reserved=True), *map(self.scope.spell, (row, column))
                    self.out.line(f"tw::put({', '.join(place)}, {_stored(self.values[value], target.buffer.format)});")
                case Deposit(value, tensor, offset):
                    operands = (
                        self.out.tensor(tensor),
                        self.values[offset].text,
                        _stored(self.values[value], tensor.format),
                    )
                    self.out.line(f"if ({self._guard(step)}) {self.memories[step]}.deposit({', '.join(operands)});")
                    if [*self.memories.values()].count(self.memories[step]) > 1:
                        self.out.line("noc_async_write_barrier();")
                case Report():
                    self.out.line("// A print or an assertion, which only the simulator acts on.")
                case _:
                    text = self._value(step)
                    self.values[step.name] = _Value(self.scope.fresh(step.name), step.dtype)
                    self.out.line(f"const {_type(step.dtype)} {self.values[step.name].text} = {text};")

    def _line(self, step: Step, move: Fetch | Deposit) -> bool:
        """Print a step if it is one of the two that move a row of a face. The move is printed at the second."""
        if isinstance(step, Put):
            assert isinstance(move, Fetch)
            self._row = block(self.out, self.scope, step.target, reserved=True), step.row, step.column
        elif isinstance(step, Get) and isinstance(move, Deposit) and step.name == move.value:
            self._row = block(self.out, self.scope, step.source, reserved=False), step.row, step.column
            return True
        elif step is not move or isinstance(move, Fetch):
            return step is move
        row = f"{self._row[0]}.row_of({', '.join(map(self.scope.spell, self._row[1:]))})"
        operands = f"{self.out.tensor(move.tensor)}, {self.values[move.offset].text}, {row}"
        self.out.line(f"if ({self._guard(move)}) {self.memories[move]}.{type(move).__name__.lower()}({operands});")
        if isinstance(move, Fetch):
            other = _stored(self.values[move.other], move.tensor.format)
            self.out.line(f"else {format_type(move.tensor.format)}::put({row}, 0, tw::FACE, {other});")
        return True

    def _value(self, step: Evaluate | Literal | Compute | Get | Fetch) -> str:
        match step:
            case Evaluate(_, dtype, value):
                return self._index(value, dtype)
            case Literal(_, dtype, number):
                return _literal(number, dtype)
            case Compute(_, dtype, primitive, operands):
                return _primitive(primitive, [self.values[operand] for operand in operands], dtype)
            case Get(_, dtype, source, row, column):
                place = block(self.out, self.scope, source, reserved=False), *map(self.scope.spell, (row, column))
                return _loaded(f"tw::get({', '.join(place)})", source.buffer.format, dtype)
            case Fetch(_, dtype, tensor, offset, _, other):
                fetched = f"{self.memories[step]}.fetch({self.out.tensor(tensor)}, {self.values[offset].text})"
                return f"{self._guard(step)} ? {_loaded(fetched, tensor.format, dtype)} : {self.values[other].text}"

    def _index(self, value: Expr, dtype: DType) -> str:
        if dtype is DType.BOOL:
            return self.scope.condition(value)
        text = self.scope.spell(value)
        if dtype is DType.F32:
            return f"tw::bitcast<float>(uint32_t({text}))"
        return _converted(_Value(text, DType.I64), dtype) if dtype.is_float else text

    def _guard(self, step: Fetch | Deposit) -> str:
        return f"{self.values[step.mask].text} && {self.memories[step]}.has({self.values[step.offset].text})"

    def _accumulate(self, step: Accumulate) -> None:
        outer, carried = self.values, self.carried[step]
        inputs = [outer[name] for name in step.inputs]
        with self.out.block(f"if ({self.scope.names[COLUMN]} == 0)"):
            for result, value in zip(carried, inputs, strict=True):
                self.out.line(f"{result.text} = {value.text};")
        with self.out.block("else"):
            self.values = outer | dict(zip(step.right, inputs, strict=True))
            for name, result in zip(step.left, carried, strict=True):
                self.values[name] = _Value(self.scope.fresh(name), result.dtype)
                self.out.line(f"const {_type(result.dtype)} {self.values[name].text} = {result.text};")
            self._steps(step.body)
            for result, name in zip(carried, step.combined, strict=True):
                self.out.line(f"{result.text} = {self.values[name].text};")
        self.values = outer | dict(zip(step.names, carried, strict=True))


def _fetch_of(deposit: Deposit, code: ScalarCode) -> Fetch | None:
    """An atomic writes through the row that it holds, or the next element would find the old value there."""
    fetches = (step for step in code.steps if isinstance(step, Fetch) and not (step.by_lines or deposit.by_lines))
    place = deposit.tensor, deposit.offset, deposit.mask
    return next((fetch for fetch in fetches if (fetch.tensor, fetch.offset, fetch.mask) == place), None)


def _type(dtype: DType) -> str:
    if dtype.is_float:
        return "double" if dtype is DType.F64 else "float"
    return "bool" if dtype is DType.BOOL else f"int{8 * dtype.numpy.itemsize}_t"


def _elements_type(tensor: DeviceTensor) -> str:
    assert tensor.is_dense, "scalar code addresses a tensor by flat offsets"
    return f"tw::Elements<{format_type(tensor.format)}, {tensor.memory.size}, {tensor.shape[-2]}, {tensor.shape[-1]}>"


def _literal(number: float, dtype: DType) -> str:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return float_literal(float(np.array(number).astype(dtype.numpy)), dtype is DType.F64)
    if dtype is DType.BOOL:
        return "true" if number else "false"
    least, most = dtype.limits
    return Scope().spell(Expr((int(number) - least) % (most - least + 1) + least))


def _rounded(text: str, dtype: DType) -> str:
    return f"tw::round_to<{_ENCODINGS[dtype]}>({text})" if dtype in _ENCODINGS else text


def _converted(value: _Value, dtype: DType) -> str:
    if value.dtype is dtype:
        return value.text
    same = _type(value.dtype) == _type(dtype)
    return _rounded(value.text if same else f"tw::convert<{_type(dtype)}>({value.text})", dtype)


def held_type(format: Format) -> DType:
    """The type in which an element of this format is read and written."""
    return DType.I32 if format is Format.INT32 else DType.F32


def _loaded(text: str, format: Format, dtype: DType) -> str:
    return _converted(_Value(text, held_type(format)), dtype)


def _stored(value: _Value, format: Format) -> str:
    return _converted(value, held_type(format))


def _unsigned(value: _Value) -> str:
    return f"tw::scalar::to_unsigned({value.text})"


def _primitive(primitive: str, operands: Sequence[_Value], dtype: DType) -> str:
    assert len(operands) == PRIMITIVES[primitive].arity
    if primitive in CONVERSIONS:
        return _conversion(primitive, operands[0], dtype)
    texts = [operand.text for operand in operands]
    if primitive == "select":
        return f"{texts[0]} ? {texts[1]} : {texts[2]}"
    if primitive.startswith("u"):
        primitive, texts = primitive[1:], [_unsigned(operand) for operand in operands]
    if primitive in _OPERATORS:
        return f" {_OPERATORS[primitive]} ".join(texts)
    return _rounded(f"tw::scalar::{primitive}({', '.join(texts)})", dtype)


def _conversion(primitive: str, value: _Value, dtype: DType) -> str:
    if primitive == "ucast":
        return _rounded(f"tw::convert<{_type(dtype)}>({_unsigned(value)})", dtype)
    if primitive == "cast_to_unsigned" and dtype is not DType.BOOL:
        return f"tw::convert<u{_type(dtype)}>({value.text})"
    if primitive != "bitcast":
        return _converted(value, dtype)
    if value.dtype in _ENCODINGS:
        bits = f"tw::narrow<{_ENCODINGS[value.dtype]}>({value.text})"
    else:
        bits = f"tw::bitcast<uint{8 * value.dtype.numpy.itemsize}_t>({value.text})"
    if dtype in _ENCODINGS:
        return f"tw::widen<{_ENCODINGS[dtype]}>({bits})"
    return f"tw::bitcast<{_type(dtype)}>({bits})" if dtype.is_float else bits
