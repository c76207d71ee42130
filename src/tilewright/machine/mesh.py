"""A mesh of cores on a torus network, as data. docs/machines.md explains every field.

Unless a field says otherwise, a cycle is one period of the nominal clock, and a position is `(x, y)` on the torus.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tilewright.diagnostics import InputError
from tilewright.documents import FieldError, Record
from tilewright.machine.description import Description, Name
from tilewright.machine.formats import Fidelity

Count = Annotated[int, Field(strict=True, gt=0, le=1 << 40)]
Side = Annotated[int, Field(strict=True, gt=0, le=40)]
Coordinate = Annotated[int, Field(strict=True, ge=0)]
Cycles = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Amount = Cycles
Rate = Annotated[float, Field(strict=True, ge=1e-3, le=1e9)]
Share = Annotated[float, Field(strict=True, ge=1e-3, le=1)]
Position = tuple[Coordinate, Coordinate]
MAX_CORES = 512
"""The route tables grow with the square of this."""


class Workers(Record):
    """Core `(x, y)` is at position `(columns[x], rows[y])`."""

    columns: tuple[Coordinate, ...]
    rows: tuple[Coordinate, ...]


class L1(Record):
    usable_bytes: Count
    """What is left for buffers and resident tensors."""
    alignment: Count
    shared_by: Side = 1
    """How many cores share each memory. Each gets an equal part of it."""

    @property
    def core_bytes(self) -> int:
        return self.usable_bytes // self.shared_by


class Dram(Record):
    banks: Annotated[tuple[tuple[Position, ...], ...], Field(min_length=1, max_length=64)]
    """`banks[bank][network]` is the position at which that network reaches the bank."""
    bank_bytes: Count
    datasheet_gb_per_s: Rate
    """Of all the banks together."""
    sustained_gb_per_s: Rate
    """Of all the banks together, when the network is not the limit."""
    latency_cycles: Cycles
    """What an access takes beyond one to a core's L1 at the same position."""
    write_latency_cycles: Cycles | None = None
    """The same for a write, if it differs: a bank may acknowledge one before it has stored it."""
    access_cycles: Cycles
    """The least that a read takes of its bank, however few its bytes."""
    queue_bytes: Amount = 4096
    """How far a bank may fall behind with its writes before the next one keeps its route waiting."""
    turnaround_share: Share
    """The share of its rate that a bank keeps for a write that follows a read, or a read that follows a write."""
    read_alignment: Count
    write_alignment: Count


class Network(Record):
    """One-way links round the torus. A packet finishes one dimension before it starts on the other."""

    order: Literal["xy", "yx"]
    step: Literal[1, -1]
    link_bytes_per_cycle: Rate | None = None
    """If this network's differs from the others'."""
    row: Coordinate | None = None
    """If given, all the cores of a column share one port, at this row: the network is then a single ring."""


class Noc(Record):
    size: tuple[Side, Side]
    networks: Annotated[tuple[Network, ...], Field(min_length=1, max_length=4)]
    link_bytes_per_cycle: Rate
    """Sustained. A core's port into each network, and its port out of it, have the same rate."""
    packet_bytes: Count
    hop_cycles: Cycles
    read_cycles: Cycles
    """A read's latency, less its hops and its bytes."""
    write_cycles: Cycles
    """The same for a write, up to its acknowledgement."""
    issue_cycles: Cycles
    """The processor's time to start one packet whose address it knows."""
    header_bytes: Amount
    """What each packet takes of a link beyond its data."""
    buffer_bytes: Amount
    """What a router holds of a stalled multicast. The rest keeps its tree busy."""
    reply_channels: Literal[1, 2] = 2
    """How many replies to reads may share a link at once. Writes take turns."""
    router_requests: Count = 15
    """How many read requests can wait at each input of a router."""
    port_requests: Count = 16
    """How many a core's or a bank's port accepts before it has answered them."""
    linked_multicast: bool
    """Whether a multicast's packets share one reservation of their tree, or each makes its own."""
    sharing_cycles: Cycles | None = None
    """What a packet's issue takes on top if both processors use both networks. Without it, they cannot."""

    @model_validator(mode="before")
    @classmethod
    def _forget(cls, table: Any) -> Any:
        """Stored files may have two fields that stood in for the channels, which are now simulated."""
        retired = ("merge_penalty", "stalled_share")
        return {key: table[key] for key in table if key not in retired} if isinstance(table, dict) else table


class Limits(Record):
    buffers: Count
    semaphores: Count
    runtime_arguments: Count
    kernel_bytes: Count
    """For the reader's code."""
    program_bytes: Count
    """For all of a core's code and run-time arguments."""


class Matrix(Record):
    fidelity: Fidelity
    """The most accurate that the errata allow."""
    phase_cycles: Rate
    """For each fidelity phase of one tile product."""
    product_cycles: Cycles
    """What a tile product takes beyond its phases."""
    tiles: Side = 1
    """Along each side of one product. Smaller work is charged as if it were that large."""
    held_tiles: Literal[1, 2]
    """How many tiles of one operand a matmul holds, in a source register's two banks, while the other's stream past."""
    element_cycles: Rate
    """To copy, add or subtract a tile, and for each fidelity phase of an element-wise product."""
    register_tiles: Count
    """The 16-bit tiles that one section may hold: half of the destination registers."""
    section_cycles: Cycles
    """To take the registers and hand them to the packer."""
    setup_cycles: Cycles
    """To configure a unit for another kind of operation."""


class Unpacker(Record):
    bytes_per_cycle: Rate
    """When one unpacker works at a time, as in a copy or a matmul."""
    dual_bytes_per_cycle: Rate
    """In all, when both do, as for an element-wise operation of two buffers."""
    call_cycles: Cycles
    """To start on one tile, or on one run of a matmul's streamed tiles."""


class Packer(Record):
    bytes_per_cycle: Rate
    accumulate_bytes_per_cycle: Rate
    """When it adds to what L1 holds."""
    tile_cycles: Cycles
    """The least that a tile takes, however few its bytes."""


class VectorUnit(Record):
    call_cycles: Cycles
    """To configure the unit for an operation."""
    move_cycles: Cycles
    """To copy, fill or spread a tile within the registers."""
    reduce_cycles: Cycles
    """To reduce or scan within a tile."""
    float_cycles: dict[str, Cycles]
    """For each tile, by primitive. A primitive that is absent cannot run on this unit."""
    integer_cycles: dict[str, Cycles]


class ScalarUnit(Record):
    """The processors themselves, which have no floating-point hardware."""

    page_cycles: Cycles
    """To find a page's bank and address."""
    sync_cycles: Cycles
    """For a queue, semaphore or barrier operation that does not block."""
    integer_cycles: Cycles
    float_cycles: Cycles
    """For an addition, product, comparison or conversion."""
    function_cycles: Cycles
    """For a quotient, a root or a transcendental function."""
    access_cycles: Cycles
    """To find an element in a tile, and load or store it."""
    fill_bytes_per_cycle: Rate


class Mesh(Description):
    name: Name
    grid: tuple[Side, Side]
    """The columns and rows of cores that a program may use."""
    clock_ghz: Rate
    sustained_clock: Share = 1.0
    """The share of the nominal clock that the chip keeps up while its matrix units work."""
    launch_cycles: Cycles
    emitter: Literal["metalium"] | None = None
    workers: Workers
    l1: L1
    dram: Dram
    noc: Noc
    limits: Limits
    matrix: Matrix
    unpack: Unpacker
    pack: Packer
    vector: VectorUnit
    scalar: ScalarUnit

    @model_validator(mode="after")
    def _check(self) -> Self:
        most = len(self.workers.columns), len(self.workers.rows)
        if self.grid[0] > most[0] or self.grid[1] > most[1]:
            message = f"a grid of {self.grid[0]}x{self.grid[1]} needs more than the {most[0]}x{most[1]} workers"
            raise FieldError(["grid"], message, f"use at most {most[0]}x{most[1]} cores")
        if most[0] * most[1] > MAX_CORES:
            message = f"{most[0]}x{most[1]} workers are too many to simulate"
            raise FieldError(["workers"], message, f"describe at most {MAX_CORES}")
        for key, size in zip(("columns", "rows"), self.noc.size, strict=True):
            places = getattr(self.workers, key)
            if max(places) >= size or list(places) != sorted(set(places)):
                message = f"the workers' {key} must increase and stay below {size}"
                raise FieldError(["workers", key], message, "list each position once, or enlarge `noc.size`")
        for index, bank in enumerate(self.dram.banks):
            if len(bank) != len(self.noc.networks):
                message = f"bank {index} has {len(bank)} positions for {len(self.noc.networks)} networks"
                raise FieldError(["dram", "banks"], message, "give each bank one [x, y] for each network")
            if any(x >= self.noc.size[0] or y >= self.noc.size[1] for x, y in bank):
                message = f"bank {index} lies outside the {self.noc.size[0]}x{self.noc.size[1]} network"
                raise FieldError(["dram", "banks"], message, "move it, or enlarge `noc.size`")
        if any((network.row or 0) >= self.noc.size[1] for network in self.noc.networks):
            raise FieldError(["noc", "networks"], "a network's row lies outside the torus", "enlarge `noc.size`")
        if self.dram.sustained_gb_per_s > self.dram.datasheet_gb_per_s:
            message = "DRAM's sustained rate is above its datasheet rate"
            raise FieldError(["dram", "sustained_gb_per_s"], message, "change `datasheet_gb_per_s` along with it")
        if self.matrix.register_tiles < 2:
            raise FieldError(["matrix", "register_tiles"], "a 32-bit tile takes two 16-bit ones", "give at least 2")
        return self

    @property
    def cores(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def bank_bytes_per_cycle(self) -> float:
        """What one DRAM bank sustains."""
        return self.dram.sustained_gb_per_s / self.clock_ghz / len(self.dram.banks)

    def link_bytes_per_cycle(self, network: int) -> float:
        return self.noc.networks[network].link_bytes_per_cycle or self.noc.link_bytes_per_cycle

    def position(self, x: int, y: int) -> Position:
        return self.workers.columns[x], self.workers.rows[y]

    def with_cores(self, x: int, y: int) -> Mesh:
        """This machine with another usable grid."""
        columns, rows = len(self.workers.columns), len(self.workers.rows)
        if not (0 < x <= columns and 0 < y <= rows):
            raise InputError(f"{self.name} has no grid of {x}x{y} cores", hint=f"choose from 1x1 to {columns}x{rows}")
        return self.changed({"grid": (x, y)})
