"""What the descriptions of meshes and of fabrics have in common."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field

from tilewright.documents import Record

Name = Annotated[str, Field(pattern=r"^[\w.+-]{1,64}$")]


class Description(Record):
    @cached_property
    def digest(self) -> str:
        """Equal for equal descriptions, for use in cache keys."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __copy__(self) -> Self:
        # `model_copy` goes on to change the copy, which must not keep this digest.
        copy = super().__copy__()
        copy.__dict__.pop("digest", None)
        return copy

    def changed(self, changes: dict[str, Any]) -> Self:
        """This machine with other values, given as in a file: `{"noc": {"hop_cycles": 9}}`."""
        return self.model_validate(overlay(self.model_dump(), changes))


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge tables key by key. `false` takes away a value that is not a flag, and any other value replaces it whole."""
    merged = dict(base)
    for key, value in changes.items():
        if value is False and not isinstance(base.get(key, False), bool):
            del merged[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = overlay(base[key], value)
        else:
            merged[key] = value
    return merged
