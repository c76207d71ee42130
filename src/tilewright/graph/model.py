"""A model, from top to bottom: fuse, lay out, write kernels, choose residence, and launch."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.diagnostics import InputError, TilewrightError
from tilewright.graph.buffers import Buffer
from tilewright.graph.codegen import write_kernel
from tilewright.graph.folding import contents_of, is_index_arithmetic
from tilewright.graph.fusion import Group, fuse
from tilewright.graph.inlining import Inliner
from tilewright.graph.kernels import assign
from tilewright.graph.masks import position_masks
from tilewright.graph.nodes import Node, ancestors, operands_of
from tilewright.graph.residence import keep_on_chip
from tilewright.graph.siblings import joined_products
from tilewright.graph.state import patches
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Copy, Device, Kernel, Launch, Stage


@dataclass(frozen=True)
class Style:
    """What suits a machine."""

    tile: int = 1
    """The side of the aligned squares in which it moves data."""
    scalar: bool = False
    """Whether it wants loop nests rather than operations on tiles."""
    cores: int = 1
    local_bytes: int = 0
    """The memory of each core in which a tensor can outlive a kernel."""
    sharded: bool = True
    """Whether such a tensor may lie in shards, rather than a tile to each core in turn."""
    fused: bool = True
    """Whether a kernel may span several of the model's operators."""


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    buffers: Mapping[str, Buffer]
    """By parameter name."""
    stage: Stage


class Model:
    """The kernels that compute some nodes. It serves any inputs of the shapes and types that it was made for.

    `state` gives, for some outputs, the input that each replaces in the next run.
    """

    def __init__(
        self, outputs: Sequence[Node], style: Style, names: Sequence[str] = (), state: Mapping[Node, Node] | None = None
    ) -> None:
        self.outputs, self._names = outputs, names or [f"output{number}" for number in range(len(outputs))]
        self.buffers: dict[Node, Buffer] = {}
        self._copies: dict[str, Copy] = {}
        self._state = {new: old for new, old in (state or {}).items() if new.formula and not new.is_constant}
        nodes = ancestors(outputs, operands_of)
        formulas = position_masks(nodes) | patches(nodes, outputs, self._state) if style.tile > 1 else {}
        groups, kernels = fuse(outputs, Inliner(style.tile > 1, formulas), style.fused), []
        stored = (group.root for group in groups if group.root not in outputs)
        if style.tile > 1 and style.fused and (joined := joined_products(stored, style.tile)):
            groups = fuse(outputs, Inliner(True, formulas := formulas | joined))
        for group in groups:
            inliner, old = Inliner(style.tile > 1, formulas), self._state.get(group.root)
            assignment = assign(group, inliner, self.buffers, style.tile, old)
            kernels.append(write_kernel(_name(group), assignment, style.scalar))
        self.edges = {buffer: node for node, buffer in self.buffers.items() if not node.formula or node in outputs}
        """The buffers that the host fills or reads."""
        stages = self._stages(groups, [buffers for _, buffers in kernels], style)
        self.steps = [Step(*kernel, stage) for kernel, stage in zip(kernels, stages, strict=True)]
        lookups = ((node, indices, allowed) for node in nodes for indices, allowed in node.lookups)
        self._lookups = [(node, indices, allowed) for node, indices, allowed in lookups if is_index_arithmetic(indices)]

    def _stages(self, groups: Sequence[Group], used: Sequence[Mapping[str, Buffer]], style: Style) -> Iterator[Stage]:
        steps = [buffers.values() for buffers in used]
        kept, others = keep_on_chip(steps, self.edges, style.cores, style.local_bytes, style.sharded)
        uses = Counter(buffer for buffers in used for buffer in buffers.values())
        uses.update(self.buffers[node] for pair in self._state.items() for node in pair)
        shared = {buffer for buffer, count in uses.items() if count > 1 and buffer.contents is None}
        keys = {buffer: str(number) for number, buffer in enumerate(uses)}
        # Coarse steps let the repeats of a layer share a plan.
        grain = max(style.local_bytes // 8, 1)
        for number, (group, buffers) in enumerate(zip(groups, used, strict=True)):
            yield Stage(
                _layer(group),
                number,
                len(groups),
                resident={name: kept[buffer] for name, buffer in buffers.items() if buffer in kept},
                reserved_bytes=(others[number] // grain + 1) * grain if kept else 0,
                tensors={name: {"key": keys[b], **self._describe(b, keys)} for name, b in buffers.items()},
                tiled=frozenset(name for name, buffer in buffers.items() if buffer in shared or buffer.is_gathered),
                copies=self._copies,
            )

    def _describe(self, buffer: Buffer, keys: Mapping[Buffer, str]) -> dict[str, Any]:
        if buffer.contents is not None or buffer not in self.edges:
            return {"role": "intermediate" if buffer.contents is None else "weight"}
        if old := self._state.get(node := self.edges[buffer]):
            return {"role": "state", "name": old.layer.name, "replaces": keys[self.buffers[old]], **buffer.layout()}
        if node.formula:
            return {"role": "output", "name": self._names[self.outputs.index(node)], **buffer.layout()}
        return {"role": "input", "name": node.layer.name, **buffer.layout()}

    def run(self, device: Device, inputs: Mapping[Node, Array]) -> list[Array]:
        self._check_indices(inputs)
        self._copies.update(self._unwritten(inputs))
        arrays = {buffer: buffer.pack(inputs[node]) for node, buffer in self.buffers.items() if node in inputs}
        last_use = {buffer: step for step in self.steps for buffer in step.buffers.values()}
        for step in self.steps:
            if (result := step.buffers["out"]) not in arrays:
                arrays[result] = np.zeros(result.stored, result.dtype.numpy)
            arguments = {name: arrays[b] if b.contents is None else b.contents for name, b in step.buffers.items()}
            try:
                device.run(Launch(step.kernel, (1, 1, 1), arguments, step.stage))
            except TilewrightError as error:
                error.notes = (*error.notes, f"in the layer `{step.stage.layer}`, as the kernel `{step.kernel.name}`")
                raise
            for buffer in step.buffers.values():
                if last_use[buffer] is step and buffer not in self.edges:
                    arrays.pop(buffer, None)
        return [
            self.buffers[node].unpack(arrays[self.buffers[node]])
            if node.formula and not node.is_constant
            else contents_of(node, inputs).copy()
            for node in self.outputs
        ]

    def _unwritten(self, inputs: Mapping[Node, Array]) -> Iterator[tuple[str, Copy]]:
        first: dict[Node, str] = {}
        for node, name in zip(self.outputs, self._names, strict=False):
            if first.setdefault(node, name) != name:
                yield name, Copy("output", first[node])
            elif node.is_constant:
                yield name, Copy("constant", contents=contents_of(node))
            elif not node.formula:
                yield name, Copy("input", node.layer.name, inputs[node])

    def _check_indices(self, inputs: Mapping[Node, Array]) -> None:
        for node, indices, allowed in self._lookups:
            values = contents_of(indices, inputs)
            for wrong in values[(values < allowed.start) | (values >= allowed.stop)][:1]:
                message = f"`{node.layer.name}` is given the index {wrong}, but has only {allowed.stop} entries"
                raise InputError(message, hint="check the model's inputs")


def _name(group: Group) -> str:
    kinds = dict.fromkeys(re.sub(r"[^a-z0-9]", "", node.layer.kind.lower()) for node in group.workers)
    return "_".join(list(kinds)[:5])


def _layer(group: Group) -> str:
    nodes = group.workers
    return next((node for node in nodes if node.formula and node.formula.reductions), nodes[-1]).layer.name
