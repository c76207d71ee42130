import shutil

import pytest

from benchmarks.gcc import on_device, with_gcc
from tilewright.frontends.c import Source
from tilewright.ir.interpreter import interpret


class Interpreter:
    def __init__(self):
        self.launches = []

    def run(self, launch):
        interpret(launch)
        self.launches.append(launch)


@pytest.fixture(autouse=True)
def clang():
    pytest.importorskip("ziglang", reason="needs the cgra extra")


@pytest.fixture
def device():
    return Interpreter()


@pytest.fixture
def write(tmp_path):
    def source(text, function="kernel", name="program.c", **options):
        (tmp_path / name).write_text(text)
        return Source([tmp_path / name], function, **options)

    return source


@pytest.fixture
def matches_gcc(device):
    """Checks a program's output and status, and returns its launches."""
    if not (shutil.which("gcc") and shutil.which("g++")):
        pytest.skip("needs gcc and g++ as the oracle")

    def check(source, arguments=()):
        expected = with_gcc(source, arguments)
        assert expected.stdout
        assert on_device(source, device, arguments) == expected
        assert device.launches
        return device.launches

    return check
