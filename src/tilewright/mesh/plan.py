"""A plan: how a launch's axes are cut into blocks, given to cores and ordered, and how each operand gets there.

Any field may be left out. The planner completes a partial plan, so that one type serves for its own results, for a
user's pins and for the baselines. docs/plans.md explains the fields.
"""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from tilewright.documents import FORMAT, Record, read_document
from tilewright.files import write_file

Count = Annotated[int, Field(strict=True, gt=0, le=1 << 31)]
Factors = tuple[tuple[str, Count], ...]
"""Axes with the number of cores that each takes along one direction of the mesh, from the coarsest to the finest."""

NO_AXIS = "none"
RELAY_SLOTS = 2
"""For the blocks that a sender has read and not yet multicast."""


class Share(StrEnum):
    """Which of the cores that need the same block get it from one read."""

    NONE = "none"
    X = "x"
    Y = "y"
    XY = "xy"
    X_THEN_Y = "x-then-y"
    Y_THEN_X = "y-then-x"


class Sender(StrEnum):
    """Which core of a group does the reading."""

    FIRST = "first"
    LAST = "last"
    DIAGONAL = "diagonal"
    """In a group that lies along one direction, the core whose place there matches its other coordinate."""


class Processor(StrEnum):
    """Which processor does a load, and with that which network carries it."""

    READER = "reader"
    WRITER = "writer"
    RELAY = "relay"
    """The sender's reader reads a block while its writer multicasts the one before."""


class Networks(StrEnum):
    """Which network carries a page between a core and DRAM."""

    OWN = "own"
    """That of the processor that moves it."""
    BALANCED = "balanced"
    """Whichever evens out the load on the links."""


class Placement(StrEnum):
    """Which core takes which blocks."""

    GRID = "grid"
    """As `x` and `y` say."""
    NEAR_BANKS = "near-banks"
    """The cores then swap their work, so that each is near the banks that hold its part of a sharded tensor."""


class Delivery(Record):
    share: Share | None = None
    sender: Sender | None = None
    processor: Processor | None = None
    depth: Count | None = None
    """Slots in its queue."""
    keep: str | None = None
    """The axis across whose waves the blocks stay in L1, or `none`."""

    @field_validator("processor", mode="before")
    @classmethod
    def _upgraded(cls, processor: object) -> object:
        """Plans of release 0.1 could give a load to `both`, to use both networks. `Plan.networks` now does that."""
        return Processor.READER if processor == "both" else processor


class Plan(Record):
    format: int = FORMAT
    kernel: str | None = None
    machine: str | None = None
    blocks: dict[str, Count] = Field(default_factory=dict)
    """Elements in a block, by axis."""
    x: Factors | None = None
    y: Factors | None = None
    waves: tuple[str, ...] | None = None
    """The order in which a core goes through its blocks, from the outermost axis in."""
    staggered: bool | None = None
    """Whether cores start at different waves, so that they do not all want the same DRAM banks at once."""
    loads: dict[str, Delivery] = Field(default_factory=dict)
    stores: dict[str, Count] = Field(default_factory=dict)
    """Slots in each store's queue."""
    placement: Placement | None = None
    networks: Networks | None = None
    fan_in: Annotated[int, Field(strict=True, ge=2, le=64)] | None = None
    """How many partial results are merged at a time, where cores share a reduction."""
    online: bool | None = None
    """Whether an online softmax stays the loop that its author wrote. That changes which axes there are."""
    subblock: tuple[Count, Count] | None = None
    """Rows and columns of tiles that every sub-block must divide. The planner never sets it."""

    # A saved plan names the axes of the analysis that it was made for. Each later step of the analysis gave every
    # plan that it touched a new field or axis, so a saved plan that lacks one is opened without that step.

    @property
    def _is_saved(self) -> bool:
        return self.machine is not None and self.fan_in is not None

    @property
    def allows_limits(self) -> bool:
        return not self._is_saved or self.online is not None

    @property
    def allows_products(self) -> bool:
        return not self._is_saved or "k" in self.blocks

    @property
    def allows_local_reading(self) -> bool:
        return not self._is_saved or self.placement is not None

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def save(self, path: str | Path) -> None:
        write_file(path, self.model_dump_json(exclude_none=True, indent=2) + "\n")

    def __str__(self) -> str:
        """One line for people."""
        ways = (("x", self.x), ("y", self.y))
        parts = [" x ".join(f"{axis} {size}" for axis, size in self.blocks.items()) + " blocks"] if self.blocks else []
        parts += [
            f"{' x '.join(f'{a}/{cores}' for a, cores in factors)} along {way}" for way, factors in ways if factors
        ]
        for name, load in self.loads.items():
            notes = [f"multicast {load.share}"] if load.share not in (None, Share.NONE) else []
            notes += [f"kept across {load.keep}"] if load.keep not in (None, NO_AXIS) else []
            parts += [f"{name} {' and '.join(notes)}"] if notes else []
        parts += ["cores near their banks"] if self.placement is Placement.NEAR_BANKS else []
        parts += ["balanced networks"] if self.networks is Networks.BALANCED else []
        return "; ".join(parts) or "one core"

    @staticmethod
    def load(path: str | Path) -> Plan:
        return read_document(path, Plan)
