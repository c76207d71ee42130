"""A coarse-grained reconfigurable array with its scratchpad, DMA engine and host, as data.

docs/cgra.md explains every field. Times are in cycles of the one clock that all of them share.
"""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tilewright.diagnostics import suggest
from tilewright.documents import FieldError, Record
from tilewright.machine.description import Description, Name

INTEGER_OPERATIONS = (
    *("pass", "select", "add", "sub", "mul", "and", "or", "xor", "shl", "shr", "ushr", "eq", "lt", "ult"),
    *("min", "max", "umin", "umax", "div", "rem", "udiv", "urem"),
)
FLOAT_OPERATIONS = (
    *("fadd", "fsub", "fmul", "fdiv", "fsqrt", "feq", "flt", "fle", "fmin", "fmax", "ffloor", "fceil", "ftrunc"),
    *("itof", "utof", "ftoi", "ftou", "fcast"),
    *("frem", "fpow", "fexp", "fexp2", "flog", "flog2", "fsin", "fcos", "ftanh", "fatan", "ferf"),
)
OPERATIONS = (*INTEGER_OPERATIONS, *FLOAT_OPERATIONS)
"""What an ALU may be given, and what the host has."""
_COMBINING = (
    *("add", "sub", "mul", "and", "or", "xor", "shl", "shr", "ushr", "min", "max", "umin", "umax"),
    *("fadd", "fsub", "fmul", "fmin", "fmax"),
)

Side = Annotated[int, Field(strict=True, ge=1, le=16)]
Latency = Annotated[int, Field(strict=True, ge=1, le=32)]
Delays = Annotated[int, Field(strict=True, ge=0, le=63)]
Cycles = Annotated[int, Field(strict=True, ge=1, le=10_000)]
Flexibility = Annotated[int, Field(strict=True, ge=1, le=16)]


class Fused(Record):
    """`outer(inner(a, b), c)` in one unit. Floats are rounded after each step, so results do not change."""

    inner: str
    outer: str
    latency: Latency = 1


class Pe(Record):
    operations: dict[str, Latency]
    """What every ALU has, with each latency. All are pipelined."""
    sparse_operations: dict[str, Latency] = Field(default_factory=dict)
    """What only one ALU in `sparse_every` has."""
    sparse_every: Side = 4
    fused: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,23}$")], Fused] = Field(default_factory=dict)
    accumulators: tuple[str, ...] = ()
    """The operations that can take their own last result as an operand, with no route. `select` holds a value."""
    lut_inputs: Literal[0, 2, 3, 4, 5] = 0
    word_delays: Delays
    """The cycles of delay that a unit's word operands share."""
    bit_delays: Delays = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        for table in ("operations", "sparse_operations"):
            for name in getattr(self, table):
                if name not in OPERATIONS:
                    raise FieldError([table, name], f"there is no operation `{name}`", suggest(name, OPERATIONS))
        if self.operations.get("pass") != 1:
            raise FieldError(["operations"], "every ALU must pass a value on in one cycle", "add `pass = 1`")
        for name in self.accumulators:
            if name not in (*_COMBINING, "select"):
                raise FieldError(["accumulators"], f"`{name}` cannot accumulate", suggest(name, _COMBINING))
        for name, fused in self.fused.items():
            if name in (*OPERATIONS, "load", "store", "lut", "halt"):
                raise FieldError(["fused", name], f"`{name}` is an operation already", "choose another name")
            for key, step in (("inner", fused.inner), ("outer", fused.outer)):
                if step not in _COMBINING:
                    raise FieldError(["fused", name, key], f"`{step}` cannot be fused", suggest(step, _COMBINING))
        return self


class Tracks(Record):
    """One of the two networks of switch boxes."""

    tracks: Annotated[int, Field(strict=True, ge=1, le=4)] = 1
    """The wires from a box to each of its neighbours."""
    track_to_port: Flexibility = 4
    """How many of the tracks that enter a box can reach each operand of a unit beside it."""
    unit_to_track: Flexibility = 4
    """How many of the tracks that leave a box a unit beside it can drive."""
    diagonals: bool = True
    """Whether units that share only a corner reach each other directly, as those that share a side do."""


class Network(Record):
    topology: Literal["switch-boxes", "neighbours"]
    """`neighbours` has one link each way between adjacent PEs, for words and bits alike, and memory on column 0."""
    registered: Literal["alternate", "all"] = "alternate"
    """Which switch boxes have registers on their tracks."""
    word: Tracks = Tracks()
    bit: Tracks = Tracks()
    passes: Annotated[int, Field(strict=True, ge=1, le=4)] = 4
    """With `neighbours`: how many values may pass through a PE with four neighbours in one cycle."""


class Io(Record):
    address_generators: bool
    load_cycles: Latency
    word_delays: Delays = 0
    bit_delays: Delays = 0


class Scratchpad(Record):
    banks: Annotated[int, Field(strict=True, ge=1, le=64)]
    bank_bytes: Annotated[int, Field(strict=True, ge=64, le=1 << 20)]
    reach: Literal[1, 2, 4, 8]
    """The banks in a group. An I/O block reaches one group."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.banks % self.reach:
            message = f"{self.banks} banks do not make whole groups of {self.reach}"
            raise FieldError(["banks"], message, "make `banks` a multiple of `reach`")
        if self.bank_bytes & (self.bank_bytes - 1):
            raise FieldError(["bank_bytes"], "a bank's size must be a power of two", "try 8192")
        return self


class Sequencer(Record):
    stages: Annotated[int, Field(strict=True, ge=16, le=1023)]
    """The most cycles that one iteration may take from start to finish."""
    parameters: Annotated[int, Field(strict=True, ge=4, le=128)]
    """The run-time values that one execute command carries."""
    queue: Literal[1, 2, 4, 8]
    """The execute commands in flight."""


class Dma(Record):
    bytes_per_cycle: Annotated[int, Field(strict=True, ge=1, le=1024)]
    burst_bytes: Annotated[int, Field(strict=True, ge=1, le=4096)]
    latency_cycles: Cycles
    """Of DRAM. A transfer pays it once, and a lone access from the host or the array pays it each time."""
    queue: Annotated[int, Field(strict=True, ge=1, le=64)]


class Host(Record):
    """An in-order core. Whatever is not listed takes one cycle."""

    multiply_cycles: Cycles
    divide_cycles: Cycles
    float_cycles: Cycles
    function_cycles: Cycles
    """For a root or a transcendental function."""
    read_cycles: Cycles
    """To read the scratchpad, or a result in the array."""


class Fabric(Description):
    kind: Literal["cgra"] = "cgra"
    name: Name
    rows: Side
    columns: Side
    word_bits: Literal[32, 64]
    contexts: Annotated[int, Field(strict=True, ge=1, le=256)]
    """The configurations that the array can cycle through, one a cycle. A static fabric has 1."""
    clock_ghz: Annotated[float, Field(strict=True, ge=1e-3, le=1e3)]
    pe: Pe
    network: Network
    io: Io
    scratchpad: Scratchpad
    sequencer: Sequencer
    dma: Dma
    host: Host

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pe.lut_inputs and self.network.topology == "neighbours":
            raise FieldError(["pe", "lut_inputs"], "`neighbours` has no bit network for LUTs", "set it to 0")
        return self

    @property
    def pes(self) -> int:
        return self.rows * self.columns

    @property
    def word_bytes(self) -> int:
        return self.word_bits // 8

    @property
    def operations(self) -> dict[str, int]:
        """What at least one ALU has, with each latency."""
        fused = {name: fused.latency for name, fused in self.pe.fused.items()}
        return self.pe.sparse_operations | self.pe.operations | fused
