"""Writes upstream MLIR, an operation to a line."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tilewright.frontends.arith import ON_FLOATS, ON_INTEGERS
from tilewright.ir.dtypes import DType
from tilewright.ir.primitives import COMPARISONS, CONVERSIONS


@dataclass(frozen=True)
class Term:
    """An MLIR value. Its `dtype` is None for an index."""

    name: str
    dtype: DType | None
    shape: tuple[int, ...] = ()

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.shape)

    def __str__(self) -> str:
        return self.name


def type_text(dtype: DType | None, shape: Sequence[int] = ()) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{dtype or 'index'}>" if shape else dtype or "index"


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def types(terms: Sequence[Term]) -> str:
    return listed([term.type for term in terms])


def typed(terms: Sequence[Term]) -> str:
    return f"{listed(terms)} : {types(terms)}" if terms else ""


def quoted(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return (
        '"' + "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in data) + '"'
    )


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = ""
        """What follows each operation."""
        self._depth, self._numbers = 0, itertools.count()

    def fresh(self, dtype: DType | None, shape: Sequence[int] = ()) -> Term:
        return Term(f"%{next(self._numbers)}", dtype, tuple(shape))

    def line(self, text: str, results: Sequence[Term] = (), *, ends: bool = True) -> None:
        self.lines.append(f"{'  ' * self._depth}{listed(results)}{' = ' * bool(results)}{text}{self.location * ends}")

    def value(self, text: str, dtype: DType | None, shape: Sequence[int] = ()) -> Term:
        self.line(text, [result := self.fresh(dtype, shape)])
        return result

    @contextmanager
    def region(self, head: str, results: Sequence[Term] = (), tail: str | None = "") -> Iterator[None]:
        """With no `tail`, another region of the same operation follows."""
        location = self.location
        self.line(f"{head} {{", results, ends=False)
        self._depth += 1
        yield
        self._depth -= 1
        self.location = location
        if tail is not None:
            self.line(f"}}{tail}")

    def constant(self, number: float, dtype: DType | None, shape: Sequence[int] = ()) -> Term:
        if dtype is not None and dtype.is_float:
            with np.errstate(over="ignore"):
                rounded = np.array(number).astype(dtype.numpy)
            literal = (
                f"{float(rounded):.17e}" if np.isfinite(rounded) else f"0x{int(rounded.view(f'u{rounded.itemsize}')):X}"
            )
        else:
            literal = str(int(number))
        return self.value(
            f"arith.constant {f'dense<{literal}>' if shape else literal} : {type_text(dtype, shape)}", dtype, shape
        )

    def empty(self, dtype: DType | None, shape: Sequence[int]) -> Term:
        return self.value(f"tensor.empty() : {type_text(dtype, shape)}", dtype, shape)

    def convert(self, operation: str, term: Term, dtype: DType | None) -> Term:
        return self.value(f"{operation} {term} : {term.type} to {type_text(dtype, term.shape)}", dtype, term.shape)

    def reshape(self, term: Term, shape: Sequence[int]) -> Term:
        if term.shape == tuple(shape):
            return term
        if not term.shape:
            return self.value(f"tensor.splat {term} : {type_text(term.dtype, shape)}", term.dtype, shape)
        if not shape:
            zeros = [self.constant(0, None)] * len(term.shape)
            return self.value(f"tensor.extract {term}[{listed(zeros)}] : {term.type}", term.dtype)
        sizes = self.value(f"arith.constant dense<{list(shape)}> : tensor<{len(shape)}xindex>", None, [len(shape)])
        signature = f"({term.type}, {sizes.type}) -> {type_text(term.dtype, shape)}"
        return self.value(f"tensor.reshape {term}({sizes}) : {signature}", term.dtype, shape)

    def generic(
        self,
        shape: Sequence[int],
        inputs: Sequence[Term],
        dtypes: Sequence[DType | None],
        body: Callable[..., Sequence[Term]],
        first_map: Sequence[str] | None = None,
    ) -> Sequence[Term]:
        """Run `body` on the inputs' elements at each point of a shape. The first input may have an index map."""
        if not shape:
            return body(*inputs)
        outputs = [self.empty(dtype, shape) for dtype in dtypes]
        results = [self.fresh(dtype, shape) for dtype in dtypes]
        dims = [f"d{dim}" for dim in range(len(shape))]
        indices = [dims if place or first_map is None else first_map for place in range(len(inputs) + len(outputs))]
        maps = listed([f"affine_map<({listed(dims)}) -> ({listed(each)})>" for each in indices])
        kinds = listed([quoted("parallel")] * len(shape))
        head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        head += "".join(f" {word}({typed(terms)})" for word, terms in (("ins", inputs), ("outs", outputs)) if terms)
        with self.region(head, results, f" -> ({types(results)})" if results else ""):
            elements = [self.fresh(term.dtype) for term in (*inputs, *outputs)]
            self.line(f"^bb0({listed([f'{each}: {each.type}' for each in elements])}):", ends=False)
            self.line(f"linalg.yield {typed(body(*elements[: len(inputs)]))}")
        return results

    def apply(self, primitive: str, *inputs: Term, dtype: DType | None = None) -> Term:
        """Only a conversion needs `dtype`."""
        last = inputs[-1]
        assert last.dtype is not None
        if primitive in CONVERSIONS:
            assert dtype is not None
            return self._cast(primitive, last, last.dtype, dtype)
        if primitive in COMPARISONS:
            if last.dtype.is_float:
                test = "cmpf une" if primitive == "ne" else f"cmpf o{primitive}"
            else:
                sign = "u" if last.dtype is DType.BOOL else "s"
                test = f"cmpi {sign}{primitive}" if primitive in ("lt", "le", "gt", "ge") else f"cmpi {primitive}"
            return self.value(f"arith.{test}, {listed(inputs)} : {last.type}", DType.BOOL, last.shape)
        if primitive == "select":
            return self.value(f"arith.select {listed(inputs)} : {types(inputs[:2])}", last.dtype, last.shape)
        if primitive == "umulhi":
            halves = [self.fresh(last.dtype, last.shape) for _ in range(2)]
            self.line(f"arith.mului_extended {listed(inputs)} : {last.type}", halves)
            return halves[1]
        if not last.dtype.is_float:
            if primitive == "neg":
                return self.apply("sub", self.constant(0, last.dtype, last.shape), last)
            primitive = {"minimum": "min", "maximum": "max"}.get(primitive, primitive)
            if last.dtype is DType.BOOL:
                primitive = {"add": "or", "min": "and", "max": "or"}.get(primitive, primitive)
        operation = (ON_FLOATS if last.dtype.is_float else ON_INTEGERS)[primitive]
        return self.value(f"{operation} {listed(inputs)} : {last.type}", last.dtype, last.shape)

    def _cast(self, primitive: str, term: Term, source: DType, dtype: DType) -> Term:
        sign = "u" if primitive in ("ucast", "cast_to_unsigned") or source is DType.BOOL else "s"
        grows = dtype.numpy.itemsize > source.numpy.itemsize or source is DType.BOOL
        if source is dtype:
            return term
        if dtype is DType.BOOL:
            return self.apply("ne", term, self.constant(0, source, term.shape))
        if primitive == "bitcast" and source is not DType.BOOL:
            name = "bitcast"
        elif source.is_float != dtype.is_float:
            name = f"fpto{sign}i" if source.is_float else f"{sign}itofp"
        elif not dtype.is_float:
            name = f"ext{sign}i" if grows else "trunci"
        elif dtype.numpy.itemsize == source.numpy.itemsize:
            return self.convert("arith.truncf", self.convert("arith.extf", term, DType.F32), dtype)
        else:
            name = "extf" if grows else "truncf"
        return self.convert(f"arith.{name}", term, dtype)
