import sys

import pytest

from tilewright.cli import main


@pytest.fixture
def tilewright(monkeypatch, capfd):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tilewright", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run
