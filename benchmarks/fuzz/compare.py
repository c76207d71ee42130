"""Judges a machine's answers to a range of seeds."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.fuzz.generator import generate
from benchmarks.fuzz.oracle import expected_outputs, load_kernel
from tilewright.diagnostics import TilewrightError


def verdicts(machine: str, seeds: range, folder: Path, top_k: int | None = None) -> Iterator[tuple[int, str, str]]:
    """Each seed, with right, refused, wrong or crashed, and the reason. Its kernel is left in the folder."""
    for seed, expected in zip(seeds, expected_outputs(seeds, folder), strict=True):
        sample = generate(seed)
        try:
            with tw.simulate(machine, top_k=top_k):
                load_kernel(sample, seed, folder)[sample.grid](**sample.arguments)
        except TilewrightError as error:
            yield seed, "refused", str(error)
        except Exception:
            yield seed, "crashed", traceback.format_exc(-3)
        else:
            allowed = 2e-3 if "tl.dot" in sample.source else 2e-5  # The first is TF32's.
            faults = [
                f"`{name}` {fault}"
                for name in expected
                if (fault := _fault(sample.arguments[name], expected[name], allowed))
            ]
            yield seed, "wrong" if faults else "right", "; ".join(faults)


def _fault(found: np.ndarray, wanted: np.ndarray, allowed: float) -> str | None:
    slack = allowed * (1 + abs(wanted)) if wanted.dtype.kind == "f" else 0
    if not len(places := np.argwhere(~(abs(found.astype(np.float64) - wanted) <= slack))):
        return None
    first = tuple(places[0].tolist())
    return f"differs in {len(places)} elements; at {first} it is {found[first]}, not {wanted[first]}"
