import importlib.util
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from examples.matmul import matmul

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def product():
    """A run of a product on 4x2 cores, twice over, and then of a smaller one."""
    a, b, c = np.ones((3, 256, 256), np.float32)
    with tw.simulate(cores="4x2", values=False, profile=True) as run:
        matmul(a, b, c)
        matmul(a, b, c)
        matmul(a[:32].copy(), b, c[:32].copy())
    return run


@pytest.fixture
def script(tmp_path):
    """Imports source text from a file with the given name."""

    def load(name, text):
        (tmp_path / name).write_text(text)
        spec = importlib.util.spec_from_file_location("kernels", tmp_path / name)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return load


@pytest.fixture(scope="session")
def wavelet():
    """A run of two loops on a CGRA."""
    for module in ("ziglang", "islpy", "pyosys"):
        pytest.importorskip(module, reason="needs the cgra extra")
    from tilewright.frontends.c import Source, run_program
    from tilewright.pipeline.run import Run
    from tilewright.pipeline.settings import Settings

    run = Run(Settings("fusion"), profile=True)
    assert run_program(Source([EXAMPLES / "c" / "wavelet.c"], "wavelet"), run, []) == 0
    return run


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML offline, from a file. The test fails if the page complains, or asks for anything else."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    page.set_default_timeout(90_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type in ("warning", "error") and faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("/page.html") or faults.append(request.url))

    def open_page(text):
        (tmp_path / "page.html").write_text(text, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        return page.frames[-1]

    yield open_page
    page.close()
    assert faults == []
