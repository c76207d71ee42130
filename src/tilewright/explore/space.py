"""A design space: a base machine, and the values that some of its fields may take."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from pydantic import ValidationError

from tilewright.diagnostics import InputError, suggest
from tilewright.documents import Document
from tilewright.machine.description import overlay
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import Machine

Params = Mapping[str, Any]
"""A design as Optuna holds it."""

_FORMS = "write a list of choices, `{ min = 2, max = 8 }` with an optional `step`, or that with `powers_of_two = true`"
_DRAM_RATES = ("sustained_gb_per_s", "datasheet_gb_per_s")
_COMPANIONS = 200


@dataclass(frozen=True)
class Axis:
    field: str
    """Keys and places in arrays, joined by dots."""
    values: Sequence[Any]

    @property
    def name(self) -> str:
        """Optuna's. Its choices have no order, so unevenly spaced numbers go by their place in the list."""
        return f"{self.field} (place)" if self._is_placed else self.field

    @property
    def _is_placed(self) -> bool:
        return not isinstance(self.values, range) and all(map(_is_number, self.values))

    @property
    def params(self) -> Sequence[Any]:
        """What Optuna holds for each value."""
        if isinstance(self.values, range):
            return self.values
        return range(len(self.values)) if self._is_placed else [spell(value) for value in self.values]

    def param_of(self, value: Any) -> Any:
        if isinstance(self.values, range):  # It would be searched one by one for anything but an `int`.
            return int(value) if _is_number(value) and value % 1 == 0 and int(value) in self.values else None
        return self.params[self.values.index(value)] if value in self.values else None

    @property
    def distribution(self) -> BaseDistribution:
        if isinstance(params := self.params, range):
            return IntDistribution(params[0], params[-1], step=params.step)
        return CategoricalDistribution(params)


@dataclass(frozen=True)
class Space:
    base: Machine
    axes: Sequence[Axis]

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {axis.name: axis.distribution for axis in self.axes}

    @property
    def base_settings(self) -> dict[str, Any]:
        data = self.base.model_dump(mode="json")
        return {axis.field: holder[key] for axis in self.axes for holder, key in [_find(data, axis.field)]}

    def settings(self, params: Params) -> dict[str, Any]:
        """The value of each field."""
        return {axis.field: axis.values[axis.params.index(params[axis.name])] for axis in self.axes}

    def params(self, settings: Mapping[str, Any]) -> Params | None:
        """None if the space has no such design."""
        params = {axis.name: axis.param_of(settings[axis.field]) for axis in self.axes}
        return None if None in params.values() else params

    def machine(self, settings: Mapping[str, Any]) -> Machine:
        """Raises an `InputError` if the values do not go together."""
        data = self.base.model_dump(mode="json")
        for field, value in settings.items():
            holder, key = _find(data, field)
            holder[key] = overlay(holder[key], value) if type(value) is type(holder[key]) is dict else value
        if not isinstance(self.base, Fabric):
            # A DRAM has one speed, so the rate that is not given follows the one that is.
            for given, other in (_DRAM_RATES, _DRAM_RATES[::-1]):
                if _is_number(rate := settings.get(f"dram.{given}")) and f"dram.{other}" not in settings:
                    data["dram"][other] *= rate / getattr(self.base.dram, given)
        try:
            return type(self.base).model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            hint = getattr(fault.get("ctx", {}).get("error"), "hint", None)
            raise InputError(f"{'.'.join(map(str, fault['loc'])) or 'the machine'}: {reason}", hint=hint) from None


def spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def read_space(base: Machine, document: Document) -> Space:
    axes: list[Axis] = []
    places = []
    for path, entry in _entries(document.data["space"], ()):
        field, place = ".".join(path), document.locate(("space", *path))
        try:
            _find(base.model_dump(mode="json"), field)
            if field in ("name", "kind") or (field == "clock_ghz" and isinstance(base, Fabric)):
                why = "a CGRA's clock follows from its critical path" if field == "clock_ghz" else "leave it out"
                raise InputError("this field cannot be searched", hint=why)
            if any(f"{axis.field}.".startswith(f"{field}.") or field.startswith(f"{axis.field}.") for axis in axes):
                raise InputError("this field has a range already", hint="give each field one")
            axes.append(Axis(field, _values(entry)))
        except InputError as error:
            raise InputError(f"`space.{field}`: {error.message}", place, hint=error.hint) from None
        places.append(place)
    space = Space(base, axes)
    for axis, place in zip(axes, places, strict=True):
        for value in axis.values if len(axis.values) <= 64 else (axis.values[0], axis.values[-1]):
            if fault := _fault(space, axis, value):
                message = f"`space.{axis.field}` cannot be {spell(value):.60}"
                raise InputError(message, place, notes=[fault.message], hint=fault.hint or "narrow the range")
    return space


def _entries(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """`pe.lut_inputs` is nested tables to TOML, and `"pe.lut_inputs"` is one key. Both will do."""
    for key, entry in table.items():
        numbers = [name for name, each in entry.items() if _is_number(each)] if isinstance(entry, dict) else []
        if isinstance(entry, dict) and entry and not {"min", "max"}.intersection(numbers):
            yield from _entries(entry, (*path, key))
        else:
            yield (*path, key), entry


def _find(data: Any, field: str) -> tuple[Any, Any]:
    """The table or array that holds a field, and its key there."""
    holder, key = [data], 0
    for word in field.split("."):
        holder = holder[key]
        keys: list[Any] = list(holder if type(holder) is dict else range(len(holder)) if type(holder) is list else ())
        if word not in (words := [str(each) for each in keys]):
            hint = suggest(word, words) if words else f"leave out `.{word}`"
            raise InputError(f"the base machine has no field `{word}` here", hint=hint)
        key = keys[words.index(word)]
    return holder, key


def _values(entry: Any) -> Sequence[Any]:
    if isinstance(entry, list):
        if not entry or len({spell(each) for each in entry}) < len(entry):
            raise InputError("the choices must be one or more, and all different", hint=_FORMS)
        return sorted(entry) if all(map(_is_number, entry)) else entry
    if not isinstance(entry, dict):
        raise InputError("this is not a range", hint=_FORMS)
    for key in entry.keys() - {"min", "max", "step", "powers_of_two"}:
        raise InputError(f"a range has no key `{key}`", hint=_FORMS)
    low, high, step = entry.get("min"), entry.get("max"), entry.get("step", 1)
    if any(type(each) is not int or abs(each) > 1 << 48 for each in (low, high, step)):
        raise InputError("`min`, `max` and `step` must be whole numbers", hint=_FORMS)
    assert low is not None and high is not None
    if low > high or step < 1:
        raise InputError("the range is empty", hint="keep `min` at most `max`, and `step` at least 1")
    if (doubles := entry.get("powers_of_two", False)) is False:
        return range(low, high + 1, step)
    powers = [1 << power for power in range(49) if low <= 1 << power <= high]
    if doubles is not True or "step" in entry or not powers:
        raise InputError("`powers_of_two` must be true, with no `step`, in a range that holds one", hint=_FORMS)
    return powers


def _fault(space: Space, axis: Axis, value: Any) -> InputError | None:
    """Why no machine has this value, whatever the other fields are given."""
    chance, first = random.Random(0), None
    for attempt in range(_COMPANIONS):
        # Each other field may also stay as it is, so that a fault in its own range is not laid at this one's door.
        others = {each.field: chance.choice(each.values) for each in space.axes if attempt and chance.random() < 0.5}
        try:
            space.machine(others | {axis.field: value})
        except InputError as error:
            first = first or error
        else:
            return None
    return first


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
