"""Stops a store from writing back what was just loaded."""

from __future__ import annotations

import itertools

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of


def mask_writebacks(root: Operation) -> None:
    """Where several lanes of one store have the same address, those that change the element then win.

    %old = load %c[%i], %m
    %v = select %keep, %new, %old    =>    store %c[%i], (%m and %keep), %new
    store %c[%i], %m, %v
    """
    for store in [op for op in root.walk() if isinstance(op, tw.StoreOp)]:
        if not (isinstance(choice := store.value.owner, tw.ApplyOp) and choice.primitive.data == "select"):
            continue
        condition, *sides = choice.inputs
        for kept in (side for side in (0, 1) if _is_unchanged(sides[side], store)):
            build = Builder.ahead_of(store, store.location)
            mask = build.apply("and", store.mask, condition if kept else build.apply("xor", condition, 1))
            build.insert(tw.StoreOp(store.buffer, store.offsets, mask, sides[1 - kept]))
            Rewriter.erase_op(store)
            break


def _is_unchanged(value: SSAValue, store: tw.StoreOp) -> bool:
    """Whether a value is what memory still holds, in every lane that the store writes."""
    load = value.owner
    if not isinstance(load, tw.LoadOp) or load.parent is not store.parent or load.parent is None:
        return False
    if (load.buffer, load.offsets) != (store.buffer, store.offsets):
        return False
    after = itertools.dropwhile(lambda op: op is not load, load.parent.ops)
    between = itertools.takewhile(lambda op: op is not store, after)
    is_quiet = all(isinstance(op, tw.LoadOp) or op.has_trait(Pure) for op in between)
    return is_quiet and (load.mask is store.mask or bool(constant_of(load.mask)))
