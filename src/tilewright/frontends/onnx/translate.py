"""Turns an ONNX graph into ours. An operator that ONNX defines in terms of others is expanded by that definition."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from tilewright.diagnostics import InputError, Location, UnsupportedError
from tilewright.frontends.onnx.operators import OPERATORS
from tilewright.graph.folding import contents_of, is_index_arithmetic
from tilewright.graph.nodes import Node, constant, dtype_for, in_layer
from tilewright.graph.refusals import Refusals
from tilewright.ir.dtypes import Array

Scope = dict[str, Node | None]
"""None stands for a value that could not be translated."""


_STANDARD = ("", "ai.onnx")
"""The two names of the domain of ONNX's own operators."""
OLDEST_OPSET = 13
"""Older models are first converted, by ONNX's own converter."""


def opset_of(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in _STANDARD), OLDEST_OPSET)


class Translator:
    def __init__(self, model: onnx.ModelProto, arrays: Mapping[str, Array], where: Location) -> None:
        self.inputs: dict[Node, Array] = {}
        self._graph, self._arrays, self._where, self._refusals = model.graph, arrays, where, Refusals()
        self._opset = opset_of(model)

    def translate(self) -> dict[str, Node]:
        scope: Scope = {}
        self._initialize(self._graph, scope)
        for name, array in self._arrays.items():
            if node := self._leaf(name, array, scope):
                scope[name] = given = Node(node.shape, node.dtype, layer=node.layer)
                self.inputs[given] = array
        for number, op in enumerate(self._graph.node):
            with in_layer(layer := op.name or next(iter(op.output), f"#{number}"), op.op_type):
                self._node(op, scope, {}, layer)
        self._refusals.check("docs/models.md lists what is; export the model without these")
        return {each.name: node for each in self._graph.output if (node := scope[each.name])}

    def _initialize(self, graph: onnx.GraphProto, scope: Scope) -> None:
        for sparse in graph.sparse_initializer:
            self._refusals.add("sparse weights", sparse.values.name, self._where)
            scope[sparse.values.name] = None
        for tensor in graph.initializer:
            try:
                self._leaf(tensor.name, numpy_helper.to_array(tensor), scope)
            except ValueError as error:
                raise InputError(f"the weight `{tensor.name}` is malformed: {error}", self._where) from None

    def _leaf(self, name: str, array: Array, scope: Scope) -> Node | None:
        try:
            with in_layer(name, "input"):
                scope[name] = constant(array)
        except UnsupportedError as error:
            self._refusals.add(error.message, name, self._where)
            scope[name] = None
        return scope[name]

    def _node(self, op: onnx.NodeProto, scope: Scope, outer: Mapping[str, Any], layer: str) -> None:
        """`outer` has the attributes of the function that `op` is part of."""
        attributes = {each.name: outer.get(each.ref_attr_name) if each.ref_attr_name else each for each in op.attribute}
        attributes = {name: each for name, each in attributes.items() if each is not None}
        operands = [scope.get(name) for name in op.input]
        results: Sequence[Node | None] = []
        try:
            schema = self._schema(op)
            if not any(name in scope and scope[name] is None for name in op.input):
                results = self._apply(op, schema, operands, attributes, scope, layer)
        except UnsupportedError as error:
            self._refusals.add(f"`{op.op_type}`" + f" with {error.message}" * bool(error.message), layer, self._where)
        except (InputError, ValueError, IndexError, ZeroDivisionError) as error:
            reason = error.message if isinstance(error, InputError) else error
            shapes = ", ".join(str(operand.shape) for operand in operands if operand)
            message, notes = f"`{op.op_type}` in `{layer}` is malformed: {reason}", [f"its operands are {shapes}"]
            raise InputError(message, self._where, notes=notes, hint="check the model and its inputs' shapes") from None
        if results and any(op.output[len(results) :]):
            self._refusals.add(f"`{op.op_type}` with {len(op.output)} outputs", layer, self._where)
        scope.update((name, results[n] if n < len(results) else None) for n, name in enumerate(op.output) if name)

    def _schema(self, op: onnx.NodeProto) -> defs.OpSchema:
        if op.domain not in _STANDARD or not defs.has(op.op_type, self._opset):
            raise UnsupportedError(f"the domain `{op.domain}`" * bool(op.domain))
        schema = defs.get_schema(op.op_type, self._opset)
        if not (op.op_type in (*OPERATORS, "If") or schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            raise UnsupportedError("")
        return schema

    def _apply(
        self,
        op: onnx.NodeProto,
        schema: defs.OpSchema,
        operands: Sequence[Node | None],
        attributes: Mapping[str, Any],
        scope: Scope,
        layer: str,
    ) -> Sequence[Node | None]:
        if op.op_type == "If":
            branch = attributes["then_branch" if self._known(operands[0], "condition").all() else "else_branch"].g
            self._initialize(branch, inner := dict(scope))
            for each in branch.node:
                self._node(each, inner, {}, layer)
            return [inner[each.name] for each in branch.output]
        call = helper.make_node(op.op_type, [f"x{n}" * bool(x) for n, x in enumerate(operands)], op.output)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        types = [_type_of(operand) if operand else onnx.TypeProto() for operand in operands]
        try:
            shape_inference.infer_node_outputs(schema, call, dict(zip(call.input, types, strict=True)))
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise InputError(str(error).strip().rpartition("Error] ")[2]) from None
        if op.op_type in OPERATORS:
            return self._call(op, operands, attributes)
        function = self._definition(schema, call, types)
        inner = {name: operand for name, operand in zip(function.input, operands, strict=False) if operand}
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
        outer, self._opset = self._opset, function.opset_import[0].version
        for each in function.node:
            self._node(each, inner, {**defaults, **attributes}, layer)
        self._opset = outer
        return [inner.get(name) for name in function.output]

    def _definition(self, schema: Any, call: onnx.NodeProto, types: Sequence[onnx.TypeProto]) -> onnx.FunctionProto:
        versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
        version = max((each for each in versions if each <= self._opset), default=min(versions))
        if schema.has_function:
            text = schema.get_function_with_opset_version(version)
        else:
            serialized = [each.SerializeToString() for each in types]
            text = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), serialized
            )
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
        if not function.node:
            raise UnsupportedError("these attributes")
        return function

    def _call(self, op: onnx.NodeProto, operands: Sequence[Node | None], attributes: Mapping[str, Any]) -> list[Node]:
        """A parameter's annotation tells how it takes an operand: as a node, an array, or Python's numbers."""
        function = OPERATORS[op.op_type]
        parameters = inspect.signature(function).parameters
        named = {name: _value_of(attribute) for name, attribute in attributes.items()}
        for name in sorted(named.keys() - parameters.keys()):
            raise UnsupportedError(f"the attribute `{name}`")
        if "outputs" in parameters:
            named["outputs"] = len(op.output)
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
            results = function(*operands, **named)
        else:
            for operand, (name, parameter) in zip(operands, parameters.items(), strict=False):
                if operand and (parameter.annotation is parameter.empty or "Node" in parameter.annotation):
                    named[name] = operand
                elif operand:
                    known = self._known(operand, name)
                    named[name] = known if "Array" in parameter.annotation else known.tolist()
            results = function(**named)
        return [results] if isinstance(results, Node) else list(results)

    def _known(self, node: Node | None, name: str) -> Array:
        if not (node and is_index_arithmetic(node)):
            raise UnsupportedError(f"its `{name}` computed from floating-point inputs")
        return contents_of(node, self.inputs)


def _type_of(node: Node) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(node.dtype.numpy), node.shape)


def _value_of(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        dtype_for((value := numpy_helper.to_array(value)).dtype)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
