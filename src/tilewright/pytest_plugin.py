"""Runs a user's own tests on a machine. Every pytest run loads this module, so it imports the compiler late."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pytest

import tilewright as tw
from tilewright.diagnostics import TilewrightError


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tilewright", metavar="MACHINE", help="run every Triton and Helion launch on this machine")


def pytest_configure(config: pytest.Config) -> None:
    """Test modules ask for a GPU as they are imported, so the machine must be there before collection."""
    if machine := config.getoption("tilewright"):
        config.add_cleanup((stack := ExitStack()).close)
        try:
            stack.enter_context(tw.simulate(machine))
        except TilewrightError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture
def tilewright(request: pytest.FixtureRequest) -> Iterator[Any]:
    """Sends one test's launches to a machine, and gives what `tilewright.simulate` does.

    The machine is the fixture's indirect parameter, or else that of `--tilewright`, or else `wormhole`.
    """
    with tw.simulate(getattr(request, "param", None) or request.config.getoption("tilewright") or "wormhole") as run:
        yield run
