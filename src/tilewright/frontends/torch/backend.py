"""What `torch.compile` calls. Weights are laid out once, and again only when their contents change."""

from __future__ import annotations

import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd

from tilewright.frontends.torch.operators import ELEMENTWISE, OPERATORS, dtype_of
from tilewright.frontends.torch.translate import as_array, input_names, translate
from tilewright.graph.model import Model, Style
from tilewright.graph.nodes import Node, constant, in_layer
from tilewright.ir.launch import Device

Machine = Callable[[], tuple[Device, Style]]
"""Tells where a call that is made now should run."""

_MOST_MODELS = 8
_FURTHER = """native_group_norm _native_batch_norm_legit _native_batch_norm_legit_functional elu std linalg_vector_norm
    upsample_nearest2d upsample_bilinear2d _unsafe_index index_copy rms_norm _fused_rms_norm addmv dot mv"""


@cache
def _decompositions() -> dict[Any, Any]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    table = {**core_aten_decompositions(), **further}
    ours = {*OPERATORS, *ELEMENTWISE} - {"arange"}
    linspace = torch.ops.aten.linspace.default
    table[linspace] = partial(_linspace, table[linspace])
    return {op: rule for op, rule in table.items() if op.overloadpacket.__name__ not in ours}


def _linspace(rule: Callable[..., Any], start: float, end: float, steps: int, *, dtype: Any = None, **rest: Any) -> Any:
    """For integers, PyTorch's kernel truncates the ends and works in doubles, and its decomposition does neither."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return rule(start, end, steps, dtype=dtype, **rest)
    return rule(torch.sym_int(start), torch.sym_int(end), steps, dtype=torch.float64, **rest).to(dtype)


def compile_module(module: Any, examples: Sequence[Any], machine: Machine) -> Any:
    def compiler(graph: Any, _: Sequence[Any], is_forward: bool = True) -> Any:
        metadata = torch._guards.TracingContext.get().fw_metadata if is_forward else None
        changed = list(metadata.mutated_inp_runtime_indices) if metadata else []
        weights = set(metadata.static_input_indices).difference(changed) if metadata else set()
        return _Compiled(graph, weights, changed, names if is_forward else (), machine)

    names = input_names(module)

    backend = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=lambda graph, inputs: compiler(graph, inputs, is_forward=False),
        decompositions=_decompositions(),
    )
    return backend(module, examples)


@dataclass(frozen=True)
class _Specialised:
    inputs: dict[int, Node]
    results: list[Any]
    model: Model


class _Compiled:
    def __init__(
        self, module: Any, weights: set[int], changed: list[int], names: Sequence[str], machine: Machine
    ) -> None:
        """The graph's first results are the new contents of the arguments at `changed`."""
        self._boxed_call = True  # Tells PyTorch to pass the arguments as one list.
        self._module, self._names, self._machine = module, names, machine
        self._weights, self._changed = weights, changed
        self._models: OrderedDict[tuple[Any, ...], _Specialised] = OrderedDict()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        device, style = self._machine()
        with torch._C.DisableTorchFunction():
            given = [as_array(each) if isinstance(each, torch.Tensor) else each for each in arguments]
            key = (style, *(self._signature(place, each) for place, each in enumerate(given)))
            found = self._models[key] = self._models.get(key) or self._specialise(arguments, given, style)
            self._models.move_to_end(key)
            if len(self._models) > _MOST_MODELS:
                self._models.popitem(last=False)
            arrays = iter(found.model.run(device, {node: given[place] for place, node in found.inputs.items()}))
            outputs = self._module.graph.output_node().args[0]
            return [
                _as_tensor(next(arrays), op.meta["val"]) if isinstance(result, Node) else result
                for result, op in zip(found.results, outputs, strict=True)
            ]

    def _signature(self, place: int, value: Any) -> Any:
        """A tensor's version does not count changes made through `.data`, so a weight's contents are summed."""
        if not isinstance(value, np.ndarray):
            return value
        contents = place in self._weights and zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return value.shape, value.dtype, contents

    def _specialise(self, arguments: Sequence[Any], given: Sequence[Any], style: Style) -> _Specialised:
        inputs, values = {}, list(given)
        for place, tensor in enumerate(arguments):
            with in_layer(self._names[place] if len(self._names) == len(given) else f"input{place}", "input"):
                if isinstance(tensor, torch.Tensor) and place in self._weights:
                    values[place] = constant(given[place].copy())
                elif isinstance(tensor, torch.Tensor):
                    values[place] = inputs[place] = Node(tuple(tensor.shape), dtype_of(tensor.dtype))
        results = translate(self._module, values)
        pairs = zip(results, map(inputs.__getitem__, self._changed), strict=False)
        state = {new: old for new, old in pairs if results.count(new) == 1 and new.shape == old.shape}
        outputs = [each for each in results if isinstance(each, Node)]
        names = [f"output{n}" if n >= 0 else f"updated{-n}" for n in range(-len(self._changed), len(outputs))]
        return _Specialised(inputs, results, Model(outputs, style, names, state))


def _as_tensor(array: Any, example: Any) -> Any:
    """With its dimensions in the order in memory that the code after the graph was traced for."""
    tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(example.dtype)
    if example.is_contiguous():
        return tensor
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in example.stride()]
    order = sorted(range(tensor.ndim), key=lambda dim: -strides[dim])
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)
