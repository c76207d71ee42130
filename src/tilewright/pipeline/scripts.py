"""Runs a user's Python script as `python FILE ARGS` would, with its launches sent to a device."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tilewright.diagnostics import TilewrightError
from tilewright.frontends.triton.session import launching_on
from tilewright.ir.launch import Device
from tilewright.pipeline.models import serving_models


def run_script(path: Path, arguments: Sequence[str], device: Device) -> int:
    """Returns the script's exit status. Its own exceptions are printed as Python prints them."""
    outer = sys.argv, sys.path[:]
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with launching_on(device), serving_models(device):
            runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        return stop.code or 0 if isinstance(stop.code, int | None) else 1
    except TilewrightError:
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        sys.argv, sys.path[:] = outer
    return 0
