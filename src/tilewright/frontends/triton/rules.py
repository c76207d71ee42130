"""The table of rules, each of which translates TTIR operations that have no regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from tilewright.frontends.triton.pointers import Value

Rule = Callable[..., Value | Sequence[Value] | None]
"""Takes a builder, the TTIR operation and its translated operands. Returns its results."""

RULES: dict[str, Rule] = {}

_Rule = TypeVar("_Rule", bound=Rule)


def translates(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register
