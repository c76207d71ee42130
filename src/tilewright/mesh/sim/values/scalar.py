"""What scalar code does to the data.

Each step runs over a batch of elements at once, with its writes held back. If an element turns out to have read what
an earlier one in the batch writes, only the elements before it take effect, and the next batch starts with it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.diagnostics import KernelError
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.index import Expr
from tilewright.ir.primitives import PRIMITIVES, evaluate
from tilewright.machine.formats import TILE, Format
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
)
from tilewright.mesh.sim.precision import decode, encode
from tilewright.mesh.sim.values.l1 import Rings, Variables
from tilewright.mesh.sim.values.pages import Pages
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Tiles

_BATCH = 2**15
"""Elements whose values stay in the cache together."""
_NOWHERE = -1
"""The address of an access that is masked off."""


@dataclass
class _Traffic:
    """A batch's accesses to one run of tiles. Each array has an entry for every element."""

    tiles: Array
    pages: Pages | None = None
    reads: list[Array] = field(default_factory=list)
    writes: list[tuple[Array, Array]] = field(default_factory=list)

    def read(self, addresses: Array) -> Array:
        """What each element finds, given its own earlier writes."""
        self.reads.append(addresses)
        stored: Array = self.tiles.reshape(-1)[addresses]
        for written, values in self.writes:
            stored = np.where(written == addresses, values, stored)
        return stored

    def independent(self, count: int) -> int:
        """How many elements come before the first that read what an earlier one writes."""
        if not (self.reads and self.writes):
            return count
        addresses, _ = self._in_order(count)
        written, first = np.unique(addresses, return_index=True)
        writers = np.where(written == _NOWHERE, count, first // len(self.writes))
        stale = np.zeros(count, np.bool_)
        for read in self.reads:
            place = np.minimum(np.searchsorted(written, read), len(written) - 1)
            stale |= (written[place] == read) & (writers[place] < np.arange(count))
        return int(stale.argmax()) or count

    def commit(self, count: int) -> None:
        if self.writes:
            addresses, values = self._in_order(count)
            live = addresses != _NOWHERE
            np.put(self.tiles, addresses[live], values[live])
            if self.pages:
                np.put(self.pages.written, addresses[live], True)

    def _in_order(self, count: int) -> list[Array]:
        return [np.array(arrays)[:, :count].ravel("F") for arrays in zip(*self.writes, strict=True)]


class _Batch:
    """Consecutive elements, on their way through the steps."""

    def __init__(self, variables: Variables, start: int, count: int, columns: int) -> None:
        elements = np.arange(start, start + count)
        rows = elements // columns
        self.count, self.columns = count, columns
        self.variables: dict[str, Any] = {**variables, ROW: rows, COLUMN: elements - rows * columns}
        self.values: dict[str, Array] = {}
        self.traffic: dict[int, _Traffic] = {}
        self.faults: list[tuple[int, int, DeviceTensor]] = []
        """The element and the offset of each deposit's first stray write."""

    def __getitem__(self, name: str) -> Array:
        return self._each(self.values[name])

    def to(self, tiles: Array, pages: Pages | None = None) -> _Traffic:
        return self.traffic.setdefault(id(tiles), _Traffic(tiles, pages))

    def addresses(self, tiles: Tiles, row: Expr, column: Expr) -> Array:
        first, rows, columns = (expression.evaluate(self.variables) for expression in (tiles.base, row, column))
        tile = first + rows // TILE * tiles.row_pitch + columns // TILE * tiles.column_pitch
        return self._each((tile * TILE + rows % TILE) * TILE + columns % TILE)

    def _each(self, values: Array) -> Array:
        return values if np.ndim(values) else np.full(self.count, values)


class ScalarAction:
    def __init__(self, code: ScalarCode, rings: Rings, pages: Mapping[DeviceTensor, Pages]) -> None:
        self._code, self._rings = code, rings
        self._steps = [(step, pages[step.tensor] if isinstance(step, Fetch | Deposit) else None) for step in code.steps]

    def __call__(self, core: int, variables: Variables) -> None:
        rows, columns = (max(int(size.evaluate(variables)), 0) for size in (self._code.rows, self._code.columns))
        done, size = 0, _BATCH
        previous: dict[str, Array] = {}
        while done < rows * columns:
            batch = _Batch(variables, done, min(size, rows * columns - done), columns)
            self._run(core, batch, previous)
            count = min((traffic.independent(batch.count) for traffic in batch.traffic.values()), default=batch.count)
            if faults := [fault for fault in batch.faults if fault[0] < count]:
                raise self._stray(*min(faults, key=lambda fault: fault[0])[1:])
            for traffic in batch.traffic.values():
                traffic.commit(count)
            previous = {name: values[count - 1 : count] for name, values in batch.values.items() if values.ndim}
            done, size = done + count, min(4 * count, _BATCH)

    def _run(self, core: int, batch: _Batch, previous: Mapping[str, Array]) -> None:
        for step, pages in self._steps:
            match step:
                case Get():
                    buffer = step.source.buffer
                    traffic = batch.to(self._rings[buffer.index].front(core).tiles)
                    stored = traffic.read(batch.addresses(step.source, step.row, step.column))
                    batch.values[step.name] = _loaded(stored, buffer.format, step.dtype)
                case Put():
                    buffer = step.target.buffer
                    write = (
                        batch.addresses(step.target, step.row, step.column),
                        encode(batch[step.value], buffer.format),
                    )
                    batch.to(self._rings[buffer.index].reserved(core)).writes.append(write)
                case Fetch():
                    assert pages
                    batch.values[step.name] = _fetch(step, batch, pages)
                case Deposit():
                    assert pages
                    _deposit(step, batch, pages)
                case Report():
                    self._report(step, batch)
                case Accumulate():
                    batch.values.update(zip(step.names, _accumulate(step, batch, previous), strict=True))
                case _:
                    batch.values[step.name] = _compute(step, batch.values, batch.variables)

    def _report(self, step: Report, batch: _Batch) -> None:
        for element in np.flatnonzero(batch[step.mask]):
            numbers = (batch[name][element] for name in step.values)
            line = step.text.format(
                *(int(number) if number.dtype.kind in "iub" else float(number) for number in numbers)
            )
            if step.fails:
                raise KernelError(line, self._code.location, hint="check the arguments against what the kernel asserts")
            print(line)

    def _stray(self, offset: int, tensor: DeviceTensor) -> KernelError:
        size = tensor.memory.size
        where = "in a gap between its elements" if 0 <= offset < size else f"outside its {size:,} elements"
        return KernelError(
            f"the kernel stores to offset {offset:,} of `{tensor.name}`, which is {where}",
            self._code.location,
            hint="mask the store, or check the indices and strides that its address is made from",
        )


def _compute(step: Literal | Evaluate | Compute, values: Mapping[str, Array], variables: Mapping[str, Any]) -> Array:
    match step:
        case Compute():
            return evaluate(step.primitive, [values[name] for name in step.operands], step.dtype)
        case Literal():
            return np.asarray(step.value).astype(step.dtype.numpy)
        case Evaluate():
            value = np.asarray(step.value.evaluate(variables))
            return (
                value.astype(np.uint32).view(np.float32) if step.dtype is DType.F32 else value.astype(step.dtype.numpy)
            )


def _loaded(stored: Array, format: Format, dtype: DType) -> Array:
    return decode(stored, format).astype(dtype.numpy, copy=False)


def _fetch(step: Fetch, batch: _Batch, pages: Pages) -> Array:
    offsets = batch[step.offset].astype(np.int64)
    live = batch[step.mask] & (offsets >= 0) & (offsets < step.tensor.memory.size)
    if not live.any():
        return batch[step.other]
    stored = batch.to(pages.tiles, pages).read(np.where(live, pages.addresses(offsets), _NOWHERE))
    return np.where(live, _loaded(stored, step.tensor.format, step.dtype), batch.values[step.other])


def _deposit(step: Deposit, batch: _Batch, pages: Pages) -> None:
    offsets, mask = batch[step.offset].astype(np.int64), batch[step.mask]
    owned = pages.owns(offsets)
    if (stray := mask & ~owned).any():
        element = int(stray.argmax())
        batch.faults.append((element, int(offsets[element]), step.tensor))
    addresses = np.where(mask & owned, pages.addresses(offsets), _NOWHERE)
    batch.to(pages.tiles, pages).writes.append((addresses, encode(batch[step.value], step.tensor.format)))


def _accumulate(step: Accumulate, batch: _Batch, previous: Mapping[str, Array]) -> Sequence[Array]:
    """Scan the batch. `previous` has the values of the element before it."""
    results = [batch[name].astype(dtype.numpy) for name, dtype in zip(step.inputs, step.dtypes, strict=True)]

    def combine(left: Sequence[Array], elements: slice) -> None:
        values = dict(zip(step.left, left, strict=True))
        values.update(zip(step.right, [result[elements] for result in results], strict=True))
        variables = {**batch.variables, ROW: batch.variables[ROW][elements], COLUMN: columns[elements]}
        for inner in step.body:
            values[inner.name] = _compute(inner, values, variables)
        for result, value in zip(results, [values[name].copy() for name in step.combined], strict=True):
            result[elements] = value

    columns = batch.variables[COLUMN]
    if columns[0]:
        combine([previous[name] for name in step.names], slice(1))
    # The batch may start part of the way along a row. The rows after that one are scanned side by side.
    head = min(-int(columns[0]) % batch.columns, batch.count)
    for start, end in ((0, head), (head, batch.count)):
        if function := _running_function(step):
            for row in range(start, end, batch.columns):
                run = results[0][row : min(row + batch.columns, end)]
                function.accumulate(run, dtype=run.dtype, out=run)
            continue
        for element in range(start + 1, min(start + batch.columns, end)):
            left = [result[element - 1 : end - 1 : batch.columns] for result in results]
            combine(left, slice(element, end, batch.columns))
    return results


def _running_function(step: Accumulate) -> np.ufunc | None:
    """The NumPy function that scans a row in one call, if the body is only that."""
    match step.body:
        case (Compute(name, dtype, primitive, operands),) if (name,) == step.combined and (dtype,) == step.dtypes:
            function = PRIMITIVES[primitive].function
            if operands == step.left + step.right and isinstance(function, np.ufunc):
                return function
    return None
