"""Reads an ONNX file, checks the user's inputs against it, and runs it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner, version_converter

from tilewright.diagnostics import InputError, Location, UnsupportedError, suggest
from tilewright.frontends.onnx.translate import OLDEST_OPSET, Translator, opset_of
from tilewright.graph.model import Model, Style
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Device


def load_model(path: Path) -> onnx.ModelProto:
    where, hint = Location(str(path)), "the file may be truncated: export or download it again"
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(path)
    except (DecodeError, OSError, ValueError, onnx.checker.ValidationError) as error:
        first, *rest = filter(None, str(error).splitlines())
        raise InputError(f"this is not a valid ONNX model: {first}", where, notes=rest[:2], hint=hint) from None
    return model


def run_model(
    model: onnx.ModelProto, inputs: Mapping[str, Array] | None, device: Device, style: Style, where: Location
) -> dict[str, Array]:
    """The outputs, by name. Without `inputs`, each is taken to be zeros."""
    arrays = _checked(model.graph, inputs, where)
    translator = Translator(_modernised(model, where), arrays, where)
    outputs = translator.translate()
    results = Model(list(outputs.values()), style, list(outputs)).run(device, translator.inputs)
    return dict(zip(outputs, results, strict=True))


def _modernised(model: onnx.ModelProto, where: Location) -> onnx.ModelProto:
    version = opset_of(model)
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        return version_converter.convert_version(model, OLDEST_OPSET) if version < OLDEST_OPSET else model
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        message = f"ONNX cannot bring this model of opset {version} up to date"
        hint = f"export it with opset {OLDEST_OPSET} or later, and without functions"
        raise UnsupportedError(message, where, notes=[str(error).strip()], hint=hint) from None


def _checked(graph: onnx.GraphProto, given: Mapping[str, Array] | None, where: Location) -> dict[str, Array]:
    declared = {each.name: each for each in graph.input}
    optional = {each.name for each in graph.initializer}
    for name in sorted((given or {}).keys() - declared.keys()):
        raise InputError(f"the model has no input `{name}`", where, hint=suggest(name, declared))
    sizes: dict[str, tuple[int, str]] = {}
    arrays = {}
    for name, value in declared.items():
        if name in optional and name not in (given or {}):
            continue
        if not value.type.tensor_type.elem_type:
            raise UnsupportedError(f"the input `{name}` is not a tensor", where, hint="export it with plain tensors")
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        dims = [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in value.type.tensor_type.shape.dim
        ]
        wanted = f"{dtype} of shape ({', '.join(str(dim) or '?' for dim in dims)})"
        if given is None and not any(isinstance(dim, str) for dim in dims):
            arrays[name] = np.zeros([int(dim) for dim in dims], dtype)
        elif given is None or name not in given:
            raise InputError(f"the inputs lack `{name}`, which is {wanted}", where, hint="give it in `--inputs`")
        else:
            array = given[name]
            fixed = all(isinstance(dim, str) or dim in (size, -1) for dim, size in zip(dims, array.shape, strict=False))
            # An `.npz` file cannot hold the floats that NumPy lacks, so those come as float32.
            fits = array.dtype == dtype or (array.dtype == np.float32 and dtype.name.startswith(("bfloat", "float8")))
            if not (fits and fixed and (len(dims) == array.ndim or not value.type.tensor_type.HasField("shape"))):
                message = f"`{name}` must be {wanted}, but is {array.dtype} of shape {array.shape}"
                raise InputError(message, where, hint="check its shape" if fits else f"convert it to {dtype}")
            for dim, size in zip(dims, array.shape, strict=False):
                if dim and isinstance(dim, str) and (first := sizes.setdefault(dim, (size, name)))[0] != size:
                    message = f"the size `{dim}` is {first[0]} in `{first[1]}`, but {size} in `{name}`"
                    raise InputError(message, where, hint="make the two agree")
            arrays[name] = array.astype(dtype, copy=False)
    return arrays
