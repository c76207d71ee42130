"""Runs in the vendor's interpreter: `vendor_batch.py LOG FOLDER...` adds a line of JSON to LOG for each folder."""

import json
import os
import runpy
import struct
import sys
import traceback
from pathlib import Path

import ttnn

PROCESSORS = {"reader": "ncrisc", "compute": "trisc?", "writer": "brisc"}


def loaded_bytes(path):
    """The size of an ELF32 file's loadable segments."""
    image = path.read_bytes()
    table, entry, count = struct.unpack_from("<I10xHH", image, 28)
    segments = [struct.unpack_from("<5I", image, table + n * entry) for n in range(count)]
    return sum(size for kind, _, _, _, size in segments if kind == 1)


def code_bytes(host, builds):
    """The largest build, in the runtime's cache, of each kernel's text."""
    for folder in Path(os.environ["TT_METAL_CACHE"]).glob("*/kernels/Kernel_Source_Code/*"):
        for path in (folder / "kernel_includes.hpp", folder / "chlkc_math.cpp"):
            if folder not in builds and path.exists():
                builds[folder] = path.read_text(errors="replace")
    sizes = {}
    for role, processor in PROCESSORS.items():
        source = host["_source"](role)
        folders = [folder for folder, text in builds.items() if source in text]
        sizes[role] = max(sum(map(loaded_bytes, f.glob(f"{processor}/{processor}.elf"))) for f in folders)
    return sizes


def main(log, *folders):
    device, builds = ttnn.open_device(device_id=0), {}
    for folder in folders:
        try:
            host = runpy.run_path(f"{folder}/host.py")
            host["run_files"](device)
            record = {"error": None, "code_bytes": code_bytes(host, builds)}
        except Exception:
            record = {"error": traceback.format_exc(limit=-1).partition("backtrace:")[0][-6000:], "code_bytes": {}}
        with open(log, "a") as file:
            print(json.dumps(record), file=file)
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
