"""Runs a user's Python script as `python FILE ARGS` would, with its launches sent to a run."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tilewright.diagnostics import TilewrightError
from tilewright.frontends.triton.session import launching_on
from tilewright.pipeline.models import serving_models
from tilewright.pipeline.run import Run


def run_script(path: Path, arguments: Sequence[str], run: Run) -> int:
    """Returns the script's exit status. Its own exceptions are printed as Python prints them."""
    outer = sys.argv, sys.path[:]
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with launching_on(run), serving_models(run):
            runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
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
