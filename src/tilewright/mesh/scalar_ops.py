"""Scalar code: what a data-movement processor does, element by element, where no other unit can.

The steps run in order for each element, whose place is in the variables `ROW` and `COLUMN`. Each step that gives a
value names it. Values have the kernel's own types; in a buffer, a condition is the float 1 or 0, a narrow integer is
sign-extended and a narrow float is widened.

A `Fetch` or a `Deposit` that goes `by_lines` promises that each 16 columns are one row of a face, all under one mask,
and that they go straight to a `Put` or come straight from a `Get` in the tensor's format. The processor then runs the
steps once for the 16, and moves them in one transfer that it does not wait for.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Tiles

ROW, COLUMN = "row", "column"


@dataclass(frozen=True)
class Evaluate:
    """An index expression. If `dtype` is F32, the expression gives the float's bits."""

    name: str
    dtype: DType
    value: Expr


@dataclass(frozen=True)
class Literal:
    name: str
    dtype: DType
    value: float


@dataclass(frozen=True)
class Compute:
    """A primitive of `ir.primitives`."""

    name: str
    dtype: DType
    primitive: str
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Get:
    """An element of a block in the slot at the front of a queue."""

    name: str
    dtype: DType
    source: Tiles
    row: Expr
    column: Expr


@dataclass(frozen=True)
class Fetch:
    """The element at a flat offset of a dense tensor if `mask` holds and the memory has it, or else `other`.

    The processor reads a row of a face at a time, and only if that is not the one it read last for this step.
    """

    name: str
    dtype: DType
    tensor: DeviceTensor
    offset: str
    mask: str
    other: str
    contiguous: bool
    """Whether the offset is known to grow by `pitch` from each column to the next: less than a face's width."""
    pitch: int = 1
    by_lines: bool = False


@dataclass(frozen=True)
class Accumulate:
    """A scan along each row, from column 0 up.

    In column 0 the results are the inputs. After that they are what `body` leaves in `combined`, given the previous
    column's results as `left` and the inputs as `right`.
    """

    names: tuple[str, ...]
    dtypes: tuple[DType, ...]
    inputs: tuple[str, ...]
    left: tuple[str, ...]
    right: tuple[str, ...]
    body: tuple[Literal | Compute | Evaluate, ...]
    combined: tuple[str, ...]


@dataclass(frozen=True)
class Put:
    """Write an element of a block in the reserved slot of a queue. Of several writes to one place, the last stays."""

    value: str
    target: Tiles
    row: Expr
    column: Expr


@dataclass(frozen=True)
class Deposit:
    """Write the element at a flat offset of a dense tensor, if `mask` holds, and wait until it has left the core.

    An offset outside the memory is the kernel's fault: the simulator reports it, and a card skips the write.
    """

    value: str
    tensor: DeviceTensor
    offset: str
    mask: str
    by_lines: bool = False


@dataclass(frozen=True)
class Report:
    """If `mask` holds, the simulator prints a line or, if it `fails`, stops with it. A card does neither."""

    text: str
    """A format for the values."""
    values: tuple[str, ...]
    mask: str
    fails: bool


Step = Evaluate | Literal | Compute | Get | Fetch | Accumulate | Put | Deposit | Report
