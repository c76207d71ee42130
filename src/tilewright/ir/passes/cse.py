"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator, Pure

from tilewright.ir.dialect import ConstantOp


def eliminate_common_subexpressions(root: Operation) -> None:
    """Replace each pure operation by an equal one that is already in scope. Loads are never merged.

    %a = add %x, %y             %a = add %x, %y
    %b = add %x, %y      =>     %c = mul %a, %a
    %c = mul %a, %b
    """
    for region in root.regions:
        _merge(region.block, {})


def _merge(block: Block, known: dict[Hashable, Operation]) -> None:
    for op in list(block.ops):
        for region in op.regions:
            _merge(region.block, dict(known))
        if not op.has_trait(Pure) or op.has_trait(IsTerminator):
            continue
        if (first := known.setdefault(_key(op, {}), op)) is not op:
            for result, replacement in zip(op.results, first.results, strict=True):
                result.replace_all_uses_with(replacement)
            block.erase_op(op)


def _key(op: Operation, local: dict[SSAValue, int]) -> Hashable:
    """What an operation computes. `local` numbers the values defined inside its regions."""
    operands = tuple(local.get(value, value) for value in op.operands)
    inner = []
    for region in op.regions:
        local.update({value: len(local) + n for n, value in enumerate(region.block.args)})
        for nested in region.block.ops:
            inner.append(_key(nested, local))
            local.update({value: len(local) + n for n, value in enumerate(nested.results)})
    # 0.0 equals -0.0, but they are different constants.
    properties = repr(op.number) if isinstance(op, ConstantOp) else frozenset(op.properties.items())
    return op.name, operands, properties, tuple(op.result_types), tuple(inner)
