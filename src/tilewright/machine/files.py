"""Machine files: the presets, a user's own, and those that change a few values of a `base`."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from tilewright.diagnostics import InputError, Location, suggest
from tilewright.documents import FORMAT, Document, open_document
from tilewright.files import write_file
from tilewright.machine.description import overlay
from tilewright.machine.fabric import Fabric
from tilewright.machine.mesh import Mesh

_PRESETS = Path(__file__).parent / "presets"

Machine = Mesh | Fabric


def presets() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _PRESETS.glob("*.toml")))


def mesh_presets() -> tuple[str, ...]:
    return tuple(name for name in presets() if isinstance(_preset(name), Mesh))


def load_machine(name_or_path: str | Path) -> Machine:
    """A preset by its name, or a TOML or JSON file. `kind = "cgra"` makes it a fabric."""
    return _load(name_or_path, Path(), (), None)


def load_mesh(name_or_path: str | Path) -> Mesh:
    if not isinstance(machine := load_machine(name_or_path), Mesh):
        raise InputError(f"`{name_or_path}` is a CGRA, and a mesh is needed here", hint="try `wormhole`")
    return machine


def load_fabric(name_or_path: str | Path) -> Fabric:
    if not isinstance(machine := load_machine(name_or_path), Fabric):
        raise InputError(f"`{name_or_path}` is a mesh, and a CGRA is needed here", hint="try `fusion`")
    return machine


def format_machine(machine: Machine) -> str:
    """TOML that stands alone."""
    import tomlkit

    return tomlkit.dumps({"format": FORMAT, **machine.model_dump(mode="json", exclude_none=True)})


def save_machine(machine: Machine, path: str | Path) -> None:
    write_file(path, format_machine(machine))


@cache
def _preset(name: str) -> Machine:
    return _build(open_document(_PRESETS / f"{name}.toml"), ())


def _load(name: str | Path, folder: Path, parents: tuple[Path, ...], mention: Location | None) -> Machine:
    if name in presets():
        return _preset(str(name))
    path = folder / name
    if not path.suffix and len(Path(name).parts) <= 1 and not path.is_file():
        notes = ["a machine is a preset's name or the path of a TOML file"]
        raise InputError(f"unknown machine `{name}`", mention, notes=notes, hint=suggest(str(name), presets()))
    if mention and not path.is_file():
        raise InputError(f"there is no file `{path}`", mention, hint="a base's path starts from this file's folder")
    document = open_document(path)
    if path.resolve() in parents:
        raise InputError(f"`{name}` is its own base", mention, hint="end the chain of bases at a preset")
    machine = _build(document, (*parents, path.resolve()))
    if isinstance(machine, Mesh):
        _check_primitives(machine, document)
    return machine


def _check_primitives(machine: Mesh, document: Document) -> None:
    """The presets list every primitive that the lowering can give to a vector unit."""
    units = [load_mesh(preset).vector for preset in mesh_presets()]
    for table in ("float_cycles", "integer_cycles"):
        known = sorted({name for unit in units for name in getattr(unit, table)})
        for name in getattr(machine.vector, table):
            if name not in known:
                location = document.locate(("vector", table, name))
                raise InputError(f"`vector.{table}` cannot list `{name}`", location, hint=suggest(name, known))


def _build(document: Document, parents: tuple[Path, ...]) -> Machine:
    data: dict[str, Any] = dict(document.data)
    if "base" in data:
        base, mention = data.pop("base"), document.locate(("base",))
        if not isinstance(base, str):
            raise InputError("`base` must be a preset's name or a path", mention, hint='write base = "wormhole"')
        data = overlay(_load(base, Path(document.file).parent, parents, mention).model_dump(), data)
    return document.validate(Fabric, data) if "kind" in data else document.validate(Mesh, data)
