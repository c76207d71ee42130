"""Choosing among emitted plans by the times that a card measured for them."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tilewright.diagnostics import InputError, Location
from tilewright.documents import Document, Record, open_document
from tilewright.files import withdraw_folder
from tilewright.target import HOST_RESULTS

RUNNER_UP = "runner-up-"
"""With a number, the name of a folder inside a launch's that holds another plan for it."""


class Timing(Record):
    """What `host.py --time` writes."""

    kernel: str
    machine: str
    nanoseconds: Annotated[float, Field(gt=0)]
    plan: dict[str, Any]


def fastest_plans(folder: Path) -> list[tuple[Document, dict[str, Any]]]:
    """For each launch in a folder that `--emit` wrote, its fastest plan, or else the one that it was emitted with."""
    emitted = [*folder.glob("plan.json")] or [*folder.glob("*/plan.json")]
    launches = sorted((path.parent for path in emitted), key=lambda path: (len(path.name.split("-")[0]), path.name))
    timed = [[*launch.glob("timing.json"), *sorted(launch.glob(f"{RUNNER_UP}*/timing.json"))] for launch in launches]
    if not any(timed):
        hint = "run `python host.py --time` on a card, in the folders that `--emit` wrote"
        raise InputError("no launch in this folder has a `timing.json`", Location(str(folder)), hint=hint)
    return [_fastest(launch, paths) for launch, paths in zip(launches, timed, strict=True)]


def forget_runners_up(launch: Path, current: Collection[Path]) -> None:
    """Any others are plans for a launch that has been replaced, and must not be timed or chosen."""
    for folder in launch.glob(f"{RUNNER_UP}*/"):
        if folder not in current:
            withdraw_folder(folder, HOST_RESULTS)


def _fastest(launch: Path, paths: list[Path]) -> tuple[Document, dict[str, Any]]:
    if not paths:
        document = open_document(launch / "plan.json")
        return document, document.data
    document = min(map(open_document, paths), key=lambda document: document.validate(Timing).nanoseconds)
    return document, document.data["plan"]
