import pytest

from tilewright.frontends.mlir.launches import run_function
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings


@pytest.fixture(autouse=True)
def parser():
    pytest.importorskip("iree.compiler", reason="needs the mlir extra")


@pytest.fixture
def run(tmp_path):
    def run(text, inputs, machine="reference", **options):
        (tmp_path / "kernel.mlir").write_text(text)
        return run_function(tmp_path / "kernel.mlir", Run(Settings(machine)), inputs, **options)

    return run
