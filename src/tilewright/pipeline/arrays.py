"""Named arrays in NumPy's `.npz` files."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tilewright.diagnostics import InputError, Location
from tilewright.files import replacing
from tilewright.ir.dtypes import Array


def load_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            f"cannot read the arrays: {reason}", Location(str(path)), hint="write them with `numpy.savez`"
        ) from None


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Floats that NumPy itself lacks, such as bf16, are widened to float32."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array if array.dtype.isbuiltin == 1 else array.astype(np.float32))
    except OSError as error:
        hint = "name a file in a folder that you may write to"
        raise InputError(f"cannot write the file: {error.strerror}", Location(str(path)), hint=hint) from None
