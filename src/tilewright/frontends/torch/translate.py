"""Turns a graph of ATen operators, with every size known, into ours."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tilewright.diagnostics import InputError, Location, UnsupportedError
from tilewright.frontends.torch.operators import ELEMENTWISE, OPERATORS, dtype_of, elementwise
from tilewright.graph.nodes import Node, constant, in_layer
from tilewright.graph.ops.pointwise import cast
from tilewright.graph.refusals import Refusals
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.primitives import COMPARISONS

_VERBIAGE = re.compile("native|_legit.*|_with_indices|_scaled_dot_product_flash|_for_cpu|olution")
_MISSING = object()
"""Stands for a value that could not be translated."""


def as_array(tensor: Any) -> Array:
    """Over the same memory. NumPy lacks some of torch's types, so all cross over as integers."""
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise InputError(f"a tensor is {tensor.layout} on {tensor.device}", hint="use dense tensors on the CPU")
    array: Array = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy()
    return array.view(dtype_of(tensor.dtype).numpy)


def translate(module: Any, arguments: Sequence[Any]) -> list[Any]:
    """The graph's results, given a node or a number for each of its inputs."""
    values: dict[Any, Any] = {}
    given, refusals = iter(arguments), Refusals()
    for op in module.graph.nodes:
        operands, named = torch.fx.map_arg((op.args, op.kwargs), values.__getitem__)
        if op.op == "placeholder":
            values[op] = next(given)
        elif op.op == "get_attr":
            attribute = operator.attrgetter(op.target)(module)
            values[op] = constant(as_array(attribute)) if isinstance(attribute, torch.Tensor) else _MISSING
        elif op.op == "call_function":
            name = getattr(getattr(op.target, "overloadpacket", op.target), "__name__", str(op.target))
            is_blocked = any(values[each] is _MISSING for each in op.all_input_nodes)
            try:
                with in_layer(_layer_of(op), _VERBIAGE.sub("", name)):
                    values[op] = _call(op, name, operands, named, is_blocked)
            except UnsupportedError as error:
                what = f"`{op.args[0].target if op.target is operator.getitem else op.target}`"
                refusals.add(what + f" with {error.message}" * bool(error.message), _layer_of(op), _location_of(op))
                values[op] = _MISSING
    refusals.check("keep them out of the compiled part, as with `torch.compiler.disable`")
    return list(operands[0])


def _call(op: Any, name: str, operands: Sequence[Any], named: dict[str, Any], is_blocked: bool) -> Any:
    is_tensor_operator = isinstance(op.target, torch._ops.OperatorBase)
    is_ours = getattr(op.target, "namespace", "") in ("aten", "prims") and (name in OPERATORS or name in ELEMENTWISE)
    if is_tensor_operator and not is_ours and name not in ("sym_size", "sym_numel", "_assert_tensor_metadata"):
        raise UnsupportedError("")
    if is_blocked:
        return _MISSING
    if op.target is operator.getitem and operands[1] >= len(operands[0]):
        raise UnsupportedError("all its results, as gradients need (try `torch.no_grad()`)")
    if not is_tensor_operator:
        return op.target(*operands, **named)  # Arithmetic on sizes.
    if not is_ours:
        return operands[0].shape[operands[1]] if name == "sym_size" else operands[0].size
    examples = op.meta["val"] if isinstance(op.meta["val"], tuple | list) else [op.meta["val"]]
    dtypes = [dtype_of(example.dtype) for example in examples]
    function: Callable[..., Any] = OPERATORS.get(name) or ELEMENTWISE[name]
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for unknown in () if takes_any else sorted(named.keys() - parameters.keys()):
        raise UnsupportedError(f"`{unknown}`")
    if op.target is torch.ops.aten.view.dtype:
        raise UnsupportedError("")
    if name == "as_strided" and not _sees_only_elements(op.args[0].meta["val"], *operands):
        raise UnsupportedError("a view of more than a contiguous tensor's own elements")
    if name in OPERATORS:
        results = function(*operands, **named, **({"result": dtypes[0]} if "result" in parameters else {}))
    else:
        results = elementwise(partial(function, **named), operands, _promoted(op, name, dtypes[0]), dtypes[0])
    return cast(results, dtypes[0]) if isinstance(results, Node) else list(map(cast, results, dtypes))


def _sees_only_elements(example: Any, x: Node, shape: Sequence[int], strides: Sequence[int], *offset: Any) -> bool:
    """Strides and offsets count places in PyTorch's storage, of which the graph knows nothing."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return example.is_contiguous() and not offset and last < x.size


def _promoted(op: Any, name: str, result: DType) -> DType:
    examples = torch.fx.map_arg(op.args, lambda each: each.meta["val"])
    if name in COMPARISONS:
        return dtype_of(torch.result_type(*(0 if isinstance(each, torch.SymInt) else each for each in examples)))
    return dtype_of(examples[0].dtype) if name in ("isnan", "isinf") else result


def input_names(module: Any) -> list[str]:
    """What the user's code calls the arguments of a graph that Dynamo made. None unless each has a name of its own."""
    arguments = (op.meta.get("grapharg") for op in module.graph.find_nodes(op="placeholder"))
    names = [_dotted(re.sub(r"^[LG]\b", "", each.source.name)) if each and each.source else "" for each in arguments]
    return names if all(names) and len(set(names)) == len(names) else []


def _dotted(path: str) -> str:
    return ".".join(re.findall(r"\w+", re.sub(r"\._(modules|buffers|parameters)\b", "", path)))


def _layer_of(op: Any) -> str:
    paths = [path for path, _ in (op.meta.get("nn_module_stack") or {}).values() if "__import_" not in path]
    path = paths[-1] if paths else ""
    return _dotted(re.sub(r"^L\[('args'\]\[0|'\w+')\]", "", path)) or op.name


def _location_of(op: Any) -> Location | None:
    """The innermost line that is neither PyTorch's nor ours."""
    frames = re.findall(r'File "(.+)", line (\d+)', op.meta.get("stack_trace") or "")
    libraries = torch.__path__[0], str(Path(__file__).parents[1])
    own = [Location(file, int(line)) for file, line in frames if not file.startswith(libraries)]
    return own[-1] if own else None
