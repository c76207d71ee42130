"""A launch: a kernel, a grid and arguments. It is what a front end hands to a target."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from tilewright.diagnostics import InputError, Location, UnsupportedError
from tilewright.ir.dialect import AtomicOp, KernelOp, StoreOp, dtype_of, location_of
from tilewright.ir.dtypes import BY_NUMPY_NAME, Array, DType, strided


class Tensor:
    """A tensor's shape, type and strides (in elements) without its contents, for compiling and timing."""

    def __init__(self, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> None:
        try:
            self.shape = tuple(map(operator.index, shape))
            dtype = BY_NUMPY_NAME.get(dtype, dtype) if isinstance(dtype, str) else dtype
            self.dtype = DType(dtype).numpy if isinstance(dtype, str) and dtype in tuple(DType) else np.dtype(dtype)
            dense = tuple(math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape)))
            self.strides = dense if strides is None else tuple(map(operator.index, strides))
            if min(self.shape, default=0) < 0 or len(self.strides) != len(self.shape):
                raise ValueError("each dimension needs a size that is not negative, and one stride")
        except (TypeError, ValueError) as error:
            hint = f'write it as in `Tensor((64, 128), "bf16")`, with a NumPy type or one of {", ".join(DType)}'
            raise InputError(f"cannot make this tensor: {error}", hint=hint) from None

    def stride(self, dim: int) -> int:
        return self.strides[dim]

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {self.dtype.name!r}, {self.strides})"


Argument = Array | Tensor | int | float


@dataclass(frozen=True, slots=True)
class View:
    """Where one tensor argument lies in its memory, in elements."""

    parameter: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Memory:
    """A flat run of elements that no other memory of the launch can change.

    It spans one argument, from its lowest address to its highest, or several that overlap where one is written.
    """

    name: str
    dtype: DType
    size: int
    views: tuple[View, ...]
    written: bool
    is_tiled: bool = False
    """Whether its tiles are fixed. They then span the last two dimensions of its one dense argument."""


@dataclass(frozen=True)
class Kernel:
    """A kernel's IR, ready for many launches."""

    op: KernelOp
    digest: str
    """Differs whenever the IR does, source lines included."""
    dynamic: frozenset[str] = frozenset()
    """Scalar parameters that stay run-time values. A program is specialised on the others."""
    stages: Callable[[], Sequence[tuple[str, str]]] = tuple
    """Makes the IR again, and returns the name of each stage with the text after it."""
    depths: tuple[tuple[Location, int], ...] = ()
    """The slots that the author wants in the queues of the loads at some places."""
    scratch: frozenset[str] = frozenset()
    """The parameters that hold local buffers. They belong on the chip, and nobody reads them afterwards."""
    warps: int = 4
    """For a GPU."""
    has_lengths: bool = False
    """Whether a scalar that a tile of indices is tested against should steer the work, although no access uses it."""
    per_core: frozenset[str] = frozenset()
    """Those of `scratch` that have a part for each core of the machine, counting along its rows."""
    spread: Callable[[Launch, tuple[int, int]], Launch] | None = None
    """For clusters that share memory: the same launch with a core for each member, on a mesh of a given size."""

    @property
    def name(self) -> str:
        return self.op.sym_name.data

    @property
    def location(self) -> Location | None:
        return location_of(self.op)

    @cached_property
    def written(self) -> frozenset[str]:
        targets = {op.buffer for op in self.op.walk() if isinstance(op, StoreOp | AtomicOp)}
        return frozenset(name for name, value in self.op.arguments.items() if value in targets)


@dataclass(frozen=True, slots=True)
class _Span:
    """The bytes between an argument's lowest and highest element. `first` is the address of its first element."""

    parameter: str
    tensor: Tensor
    low: int
    first: int
    high: int


@dataclass(frozen=True, slots=True)
class Copy:
    """An output of a model that no kernel writes: a constant, or the same as an input or an earlier output."""

    of: Literal["constant", "input", "output"]
    source: str = ""
    contents: Array | None = None
    """Those of the constant, or of the input in the run that is under way."""


@dataclass(frozen=True, slots=True)
class Stage:
    """A launch's place in a whole model."""

    layer: str
    number: int
    count: int
    resident: Mapping[str, str] = field(default_factory=dict)
    """The parameters whose tensors are in the cores' own memories, with their layouts there."""
    reserved_bytes: int = 0
    """Of each core's memory, for the tensors that only other launches need."""
    tensors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each parameter, which of the model's tensors it is, and how that is laid out."""
    tiled: frozenset[str] = frozenset()
    """The parameters whose tiles are fixed, as they must be if other launches use them too."""
    copies: Mapping[str, Copy] = field(default_factory=dict)
    """By name, the model's outputs that no stage writes."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    arguments: Mapping[str, Argument]
    """By parameter name. An array shares its memory with the caller's tensor."""
    stage: Stage | None = None

    @property
    def scalars(self) -> dict[str, int | float]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, int | float)}

    @property
    def has_contents(self) -> bool:
        return not any(isinstance(value, Tensor) for value in self.arguments.values())

    @cached_property
    def memories(self) -> tuple[Memory, ...]:
        """The launch's memories, in the order of the parameters."""
        spans = [self._span(name) for name in self.arguments if name not in self.scalars]
        groups: list[list[_Span]] = []
        for group in _overlapping(span for span in spans if isinstance(self.arguments[span.parameter], np.ndarray)):
            shared = any(span.parameter in self.kernel.written for span in group)
            groups += [sorted(group, key=spans.index)] if shared else [[span] for span in group]
        groups += [[span] for span in spans if isinstance(self.arguments[span.parameter], Tensor)]
        return tuple(self._memory(group) for group in sorted(groups, key=lambda group: spans.index(group[0])))

    @cached_property
    def signature(self) -> str:
        """Equal for launches that one program can serve. It holds nothing of the tensors' contents."""
        specialised = {name: value for name, value in self.scalars.items() if name not in self.kernel.dynamic}
        residence = [(sorted(self.stage.resident.items()), self.stage.reserved_bytes)] if self.stage else []
        return repr((self.kernel.digest, self.grid, specialised, self.memories, *residence))

    def contents(self, memory: Memory) -> Array:
        """A memory as a flat array over the caller's own data: writing to it writes to their tensors."""
        view = max(memory.views, key=lambda view: view.parameter in self.kernel.written)  # Others may be read-only.
        array = self.arguments[view.parameter]
        assert isinstance(array, np.ndarray)
        first = np.atleast_1d(array).view(memory.dtype.numpy)
        backwards = strided(first, 0, (view.start + 1,), (-1,)) if view.start else first
        return strided(backwards, view.start, (memory.size,), (1,))

    def _span(self, parameter: str) -> _Span:
        value = self.arguments[parameter]
        assert isinstance(value, np.ndarray | Tensor)
        width, first = value.dtype.itemsize, 0
        if isinstance(value, np.ndarray):
            if any(stride % width for stride in value.strides) or not value.dtype.isnative:
                raise UnsupportedError(
                    f"`{parameter}` is not an array of whole elements in this computer's byte order",
                    self.kernel.location,
                    hint="pass a contiguous copy in the native type",
                )
            if parameter in self.kernel.written and not value.flags.writeable:
                raise InputError(
                    f"the kernel writes to `{parameter}`, which is read-only", self.kernel.location, hint="pass a copy"
                )
            first = value.ctypes.data
            value = Tensor(value.shape, value.dtype, [stride // width for stride in value.strides])
        if 0 in value.shape:
            return _Span(parameter, value, first, first, first)
        reaches = [(size - 1) * stride * width for size, stride in zip(value.shape, value.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return _Span(parameter, value, first + low, first, first + high + width)

    def _memory(self, spans: Sequence[_Span]) -> Memory:
        names = [span.parameter for span in spans]
        dtypes = {dtype_of(self.kernel.op.arguments[name]) for name in names}
        low, width = min(span.low for span in spans), spans[0].tensor.dtype.itemsize
        if len(dtypes) > 1 or any((span.low - low) % width for span in spans):
            raise UnsupportedError(
                f"{' and '.join(f'`{name}`' for name in names)} overlap in memory as different element types",
                self.kernel.location,
                hint="pass a copy of the one that is only read",
            )
        views = [View(s.parameter, (s.first - low) // width, s.tensor.shape, s.tensor.strides) for s in spans]
        size = (max(span.high for span in spans) - low) // width
        written, is_tiled = not self.kernel.written.isdisjoint(names), self.stage and names[0] in self.stage.tiled
        return Memory(names[0], dtypes.pop(), size, tuple(views), written, bool(is_tiled))


class Device(Protocol):
    """Where a front end sends its launches."""

    @property
    def cores(self) -> int: ...

    @property
    def local_bytes(self) -> int:
        """The memory of one core that a kernel may use."""

    def run(self, launch: Launch) -> None:
        """Let the launch take effect. If this raises, the arguments are as they were."""

    def simulated_seconds(self, launch: Launch) -> float:
        """The launch's time, without its effects."""

    def estimated_seconds(self, launch: Launch) -> float:
        """A quick estimate of that time, good enough to rank a tuner's configurations."""


def _overlapping(spans: Iterable[_Span]) -> list[list[_Span]]:
    groups: list[list[_Span]] = []
    end = 0
    for span in sorted(spans, key=lambda span: span.low):
        if span.low == span.high:
            groups.insert(0, [span])
            continue
        if span.low >= end:
            groups.append([])
        groups[-1].append(span)
        end = max(end, span.high)
    return groups
