"""Named arrays in NumPy's `.npz` files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tilewright.diagnostics import InputError, Location
from tilewright.files import write_file
from tilewright.ir.dtypes import Array


def load_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or str(error) or "the file ends too soon"
        raise InputError(
            f"cannot read the arrays: {reason}", Location(str(path)), hint="write them with `numpy.savez`"
        ) from None


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Floats that NumPy itself lacks, such as bf16, are widened to float32."""
    write_file(path, {name: a if a.dtype.isbuiltin == 1 else a.astype(np.float32) for name, a in arrays.items()})
