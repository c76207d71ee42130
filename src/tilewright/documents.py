"""Reading a user's versioned TOML or JSON file into a pydantic model, with a file, line and hint for every fault."""

from __future__ import annotations

import json
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from tilewright.diagnostics import InputError, Location, suggest
from tilewright.files import read_text

FORMAT = 1
"""The version that every file states as `format`."""
MAX_BYTES = 1 << 20
MAX_JSON_BYTES = 64 << 20
"""`--json` writes about a kilobyte for each launch, and `--plan` reads that back."""
MAX_DEPTH = 32

Key = str | int
Model = TypeVar("Model", bound=BaseModel)


class Record(BaseModel):
    """A table of a document: immutable, with no unknown keys and no infinities."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class FieldError(ValueError):
    """What a model's validator raises to blame one of the model's keys."""

    def __init__(self, path: Sequence[Key], message: str, hint: str) -> None:
        super().__init__(message)
        self.path, self.hint = tuple(path), hint


@dataclass(frozen=True)
class Document:
    file: str
    text: str
    data: dict[str, Any]
    """Everything but `format`."""

    def locate(self, path: Sequence[Key]) -> Location:
        """The line of the innermost key of the path that the file has."""
        for depth in range(len(path), 0, -1):
            key = path[depth - 1]
            if isinstance(key, str) and (path == ("format",) or _holds(self.data, path[:depth])):
                for offset in self._definitions(key, path[:depth]):
                    return Location(self.file, self.text.count("\n", 0, offset) + 1)
        return Location(self.file, 1)

    def _definitions(self, key: str, path: Sequence[Key]) -> Iterator[int]:
        """Neither parser keeps positions. A key is defined where changing its spelling takes the value away."""
        tries = min(200, 8 * MAX_BYTES // (len(self.text) + 1))
        for match in islice(re.finditer(rf"(?<![\w-]){re.escape(key)}(?=[\"']?\s*[=:.\]])", self.text), tries):
            try:
                renamed = _parse(self.file, f"{self.text[: match.end()]}-renamed{self.text[match.end() :]}")
            except ValueError:
                continue
            if _holds(renamed, (*path[:-1], f"{key}-renamed")):
                yield match.start()

    def validate(self, model: type[Model], data: Mapping[str, Any] | None = None) -> Model:
        """Build the model from this file's data, or from `data` that was derived from it."""
        data = dict(self.data if data is None else data)
        if "format" in model.model_fields:
            data["format"] = FORMAT
        try:
            return model.model_validate(data)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the misspelling is the more useful to hear of.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise self._explain(fault, model) from None

    def _explain(self, fault: ErrorDetails, model: type[BaseModel]) -> InputError:
        path, cause = fault["loc"], fault.get("ctx", {}).get("error")
        if isinstance(cause, FieldError):
            return InputError(str(cause), self.locate(path + cause.path), hint=cause.hint)
        name, location = _spell(path), self.locate(path)
        if fault["type"] == "extra_forbidden":
            return InputError(f"unknown key `{name}`", location, hint=suggest(str(path[-1]), _keys(model, path[:-1])))
        if fault["type"] == "missing":
            return InputError(f"`{name}` is missing", location, hint=f"give `{name}` a value")
        advice = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if fault["type"] == "string_pattern_mismatch" and path[-1] == "name":
            advice = "use up to 64 letters, digits and any of `_.+-`, with no spaces"
        return InputError(f"`{name}` cannot be {fault['input']!r:.60}", location, hint=advice[0].lower() + advice[1:])


def read_document(path: str | Path, model: type[Model]) -> Model:
    """Read a file that is JSON if its name ends in `.json`, and otherwise TOML."""
    return open_document(path).validate(model)


def open_document(path: str | Path, *, versioned: bool = True) -> Document:
    """Parse a file and check its version, for a caller that works on the data before validating it.

    Other tools' formats are not `versioned`: such a file may leave its version out.
    """
    file = str(path)
    text = read_text(file, MAX_JSON_BYTES if _is_json(file) else MAX_BYTES)
    try:
        data = _parse(file, text)
    except RecursionError:
        raise _too_deep(file) from None
    except _RepeatedKeyError as error:
        raise InputError(f"a table has the key `{error}` twice", Location(file), hint="keep one of them") from None
    except ValueError as error:
        raise _malformed(file, text, error) from None
    if not isinstance(data, dict):
        raise InputError("expected a table of keys", Location(file, 1), hint=f'start with {{"format": {FORMAT}, ...')
    if _deeper_than(data, MAX_DEPTH):
        raise _too_deep(file)
    version = data.pop("format", None if versioned else FORMAT)
    document = Document(file, text, data)
    if version is None:
        line = f'"format": {FORMAT}' if _is_json(file) else f"format = {FORMAT}"
        raise InputError("the file does not state its `format`", Location(file, 1), hint=f"put `{line}` at the top")
    if isinstance(version, bool) or version != FORMAT:
        hint = f"this version of Tilewright reads format {FORMAT}" + ", with no quotes" * isinstance(version, str)
        raise InputError(f"unknown format {version!r:.60}", document.locate(("format",)), hint=hint)
    return document


def _is_json(file: str) -> bool:
    return file.lower().endswith(".json")


def _parse(file: str, text: str) -> Any:
    return json.loads(text, object_pairs_hook=_table) if _is_json(file) else tomllib.loads(text)


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's own reader would silently keep the last of two values."""
    if len(table := dict(pairs)) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return table


class _RepeatedKeyError(ValueError):
    pass


def _malformed(file: str, text: str, error: ValueError) -> InputError:
    language = "JSON" if _is_json(file) else "TOML"
    place = re.search(r"line (\d+)", str(error))
    line = int(place[1]) if place else len(text.splitlines())
    reason = re.split(r" \(at |: line |;", str(error))[0]
    hint = "look for a missing quote, comma or bracket, or a repeated key, on this line or the one before"
    wrong = "".join(text.split("\n")[line - 1 : line])
    if stray := re.search("[\u00a0\u2000-\u200f\u2018-\u201f\u202f\u2212\u3000\ufeff]", wrong):
        hint = f"this line has a {unicodedata.name(stray[0]).lower()}, as pasted text often does: type it again"
    elif wrong.lstrip().startswith(("```", "//", "/*")):
        hint = f"remove this line, which is not {language}"
    return InputError(f"malformed {language}: {reason[0].lower()}{reason[1:]}", Location(file, line), hint=hint)


def _too_deep(file: str) -> InputError:
    message = f"values are nested more than {MAX_DEPTH} deep"
    return InputError(message, Location(file, 1), hint="check that it is the right file")


def _deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return not depth or any(_deeper_than(v, depth - 1) for v in (value.values() if isinstance(value, dict) else value))


def _holds(data: Any, path: Sequence[Key]) -> bool:
    try:
        for key in path:
            data = data[key]
    except (LookupError, TypeError):
        return False
    return True


def _spell(path: Sequence[Key]) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path if key != "[key]").lstrip(".")


def _keys(model: type[BaseModel], path: Sequence[Key]) -> list[str]:
    """The keys that the table at a path may have."""
    schema = model.model_json_schema()

    def choices(node: Any) -> Iterator[dict[str, Any]]:
        if isinstance(node, dict):
            yield node
            if "$ref" in node:
                yield from choices(schema["$defs"][node["$ref"].rpartition("/")[2]])
            for option in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
                yield from choices(option)

    def children(node: dict[str, Any], key: Key) -> list[Any]:
        if isinstance(key, int):
            return [node.get("items"), *node.get("prefixItems", ())]
        return [node.get("properties", {}).get(key, node.get("additionalProperties"))]

    nodes = list(choices(schema))
    for key in path:
        # A step that leads nowhere is the name that pydantic gives to one member of a union.
        nodes = [choice for node in nodes for child in children(node, key) for choice in choices(child)] or nodes
    return list(dict.fromkeys(key for node in nodes for key in node.get("properties", ())))
