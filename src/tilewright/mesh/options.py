"""What a user may ask of a compilation for a mesh."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from tilewright.diagnostics import InputError, suggest
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh.plan import Plan
from tilewright.mesh.tensors import Layout

_ANY = "dram-any"


class Accumulate(StrEnum):
    FP32 = "fp32"
    BF16 = "bf16"


class Technique(StrEnum):
    """A part of the planner's space that a baseline or an ablation can do without."""

    MULTICAST = "multicast"
    KEEPING = "keeping"
    """Operands that stay in L1 across waves."""
    SPLITTING = "splitting"
    """Reductions that several cores share."""
    FLATTENING = "flattening"
    """Online softmax as plain reductions."""
    LIMITS = "limits"
    """Loops whose trips vary as plain reductions too, with no work done beyond the edge of their masks."""
    RESCALING = "rescaling"
    """A softmax's maximum and sums in one pass over a long axis, whatever its blocks."""
    PRODUCTS = "products"
    """Sums of products on the matrix unit, where the kernel has no `dot` and the registers have 16 bits."""
    FACTORING = "factoring"
    """Two axes along one direction of the mesh."""
    STAGES = "stages"
    """Multicast along one direction and then the other."""
    SENDERS = "senders"
    """Senders on the diagonal."""
    NETWORKS = "networks"
    """A choice of network for each transfer."""
    BALANCING = "balancing"
    """A choice of network for each pair of a core and a DRAM bank."""
    PLACING = "placing"
    """Cores beside the banks that hold their shards."""
    STAGGERING = "staggering"
    """Cores that start at different waves."""
    RELAYS = "relays"
    """Reading and multicasting on different processors."""
    DEPTHS = "depths"
    """Queues of other than two slots."""


@dataclass(frozen=True)
class Storage:
    """How one tensor is kept on the chip. By default it has its own precision, and is interleaved in DRAM."""

    format: Format | None = None
    layout: Layout = Layout.DRAM
    is_free: bool = False
    """Whether the planner may choose another layout in DRAM."""

    @staticmethod
    def parse(text: str) -> Storage:
        """From `FORMAT`, `LAYOUT` or `FORMAT,LAYOUT`."""
        words = [word for word in map(str.strip, text.lower().split(",")) if word]
        formats, layouts = ([kind(word) for word in words if word in tuple(kind)] for kind in (Format, Layout))
        for word in words:
            if word not in (*formats, *layouts, _ANY):
                raise InputError(f"`{word}` is not a format or a layout", hint=suggest(word, [*Format, *Layout, _ANY]))
        if len(formats) > 1 or len(layouts) + (_ANY in words) > 1:
            raise InputError(f"`{text}` names two formats or two layouts", hint="give at most one of each")
        return Storage(
            Format(formats[0]) if formats else None, Layout(layouts[0]) if layouts else Layout.DRAM, _ANY in words
        )


@dataclass(frozen=True)
class Options:
    fidelity: Fidelity | None = None
    """By default, the machine's most accurate."""
    accumulate: Accumulate = Accumulate.FP32
    tensors: Mapping[str, Storage] = field(default_factory=dict)
    """By parameter name."""
    l1_budget: int | None = None
    plan: Plan = field(default_factory=Plan)
    """The choices that are pinned."""
    top_k: int = 8
    """The most candidates that are simulated."""
    seed: int = 0
    without: tuple[Technique, ...] = ()
    cache: bool = True
    """Whether chosen plans are kept on disk."""
