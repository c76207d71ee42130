"""A study's workloads, and the bundle that takes their files to wherever trials run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from tilewright.diagnostics import InputError, Location
from tilewright.documents import Document, Record
from tilewright.explore.model import Model
from tilewright.jobs import Job
from tilewright.machine.files import Machine

if TYPE_CHECKING:
    from tilewright.pipeline.settings import Settings

_MOST_BYTES = 1 << 30
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)
_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?import\s+([\w., ]*)", re.MULTILINE)


class Workload(Record):
    """What `tilewright plan` would be given. Paths start from the study's folder."""

    file: str
    sources: tuple[str, ...] = ()
    function: str | None = None
    arguments: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    inputs: str | None = None
    fidelity: Literal["lofi", "hifi2", "hifi3", "hifi4"] | None = None
    accumulate: Literal["fp32", "bf16"] = "fp32"
    tensors: dict[str, str] = Field(default_factory=dict)
    data: tuple[str, ...] = ()
    """Further files and folders that it reads."""
    weight: Annotated[float, Field(strict=True, gt=0, le=1e12)] = 1
    """How many times it counts."""

    def job(self, folder: Path) -> Job:
        return Job(
            file=folder / self.file,
            further=[str(folder / name) for name in self.sources],
            arguments=self.arguments,
            function=self.function,
            includes=[str(folder / name) for name in self.includes],
            defines=self.defines,
            inputs=folder / self.inputs if self.inputs else None,
            outputs=None,
        )

    def settings(self, machine: Machine) -> Settings:
        from tilewright.pipeline.settings import Settings

        return Settings(machine, fidelity=self.fidelity, accumulate=self.accumulate, tensors=self.tensors)


@dataclass(frozen=True)
class Bundle:
    """Everything but the machine that a trial needs."""

    workloads: Sequence[Workload]
    model: Model
    files: Mapping[str, bytes]
    """By their paths from the study's folder, which may start with `..`."""
    home: Sequence[str]
    """The names of the folders down to the study's."""

    def unpack(self, root: Path) -> Path:
        """Returns the copy of the study's folder, which lies deep enough for every path to stay under the root."""
        depth = max(Path(name).parts.count("..") for name in self.files)
        (folder := root.joinpath("files", *self.home[len(self.home) - depth :])).mkdir(parents=True)
        for name, content in self.files.items():
            (path := Path(os.path.normpath(folder / name))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return folder


def pack(workloads: Sequence[Workload], model: Model, base: Machine, document: Document) -> Bundle:
    """Check each workload as far as can be done without running it, and gather its files."""
    packer, packed = _Packer(Path(document.file).parent.resolve()), []
    for index, workload in enumerate(workloads):
        key, changes = "file", dict[str, object]()
        try:
            folders = [packer.folder / name for name in workload.includes]
            for key in ("file", "sources", "inputs", "data", "includes"):
                if names := getattr(workload, key):
                    each = [packer.add(name, key, folders) for name in ([names] if isinstance(names, str) else names)]
                    changes[key] = each[0] if isinstance(names, str) else tuple(each)
            key = ""
            workload.job(packer.folder).kind()
            workload.settings(base).target(base, None)
        except InputError as error:
            place = document.locate(("workloads", index, key or "file"))
            field = f"workloads[{index}].{key}".rstrip(".")
            raise InputError(f"`{field}`: {error.message}", place, hint=error.hint) from None
        packed.append(workload.model_copy(update=changes))
    if model.script is not None:
        try:
            model = model.model_copy(update={"script": packer.add(model.script, "script", ())})
        except InputError as error:
            place = document.locate(("model", "script"))
            raise InputError(f"`model.script`: {error.message}", place, hint=error.hint) from None
    return Bundle(packed, model, packer.files, packer.folder.parts[1:])


class _Packer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, bytes] = {}

    def add(self, name: str, key: str, includes: Sequence[Path]) -> str:
        """Take a file with the headers and modules that it names, and return its path from the study's folder."""
        path = Path(os.path.normpath(self.folder / name))
        if os.path.isdir(path) and key in ("data", "includes"):
            found = [each for each in sorted(path.rglob("*")) if each.is_file()] if key == "data" else []
        elif os.path.isfile(path) and key != "includes":
            found = [path]
        else:
            message = f"there is no {'folder' if key == 'includes' else 'file'} `{name}`"
            raise InputError(message, hint="paths start from the study's folder")
        # An ONNX model may keep its weights in a file beside it.
        found += [weights for weights in [Path(f"{path}.data")] if path.suffix == ".onnx" and weights.is_file()]
        while found:
            if (relative := os.path.relpath(each := found.pop(), self.folder)) not in self.files:
                self.files[relative] = self._read(each)
                if key not in ("data", "inputs"):
                    found += filter(os.path.isfile, _mentions(each, self.files[relative], [path.parent, *includes]))
        return os.path.relpath(path, self.folder)

    def _read(self, path: Path) -> bytes:
        try:
            if path.stat().st_size + sum(map(len, self.files.values())) > _MOST_BYTES:
                raise InputError("the study's files come to over 1 GiB", hint="use smaller inputs")
            return path.read_bytes()
        except OSError as error:
            message = f"cannot read `{path}`: {error.strerror}"
            raise InputError(message, Location(str(path)), hint="check its permissions") from None


def _mentions(path: Path, content: bytes, folders: Sequence[Path]) -> Iterator[Path]:
    """Where the headers or modules that a source file names could be."""
    if path.suffix in (".onnx", ".data", ".json", ".mlir"):
        return
    text = content.decode(errors="replace")
    if path.suffix != ".py":
        yield from (folder / name for name in _INCLUDE.findall(text) for folder in (path.parent, *folders))
        return
    for package, names in _IMPORT.findall(text):
        for name in (package, *re.findall(r"[\w.]+", names)):
            top = name.lstrip(".").partition(".")[0]
            if top:
                yield folders[0] / f"{top}.py"
                yield from (folders[0] / top).rglob("*.py")
