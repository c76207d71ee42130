"""The examples in the README and the manual, as they stand there."""

import json
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import tilewright as tw
from tilewright.cli import app
from tilewright.explore.study import read_study

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = re.compile(r"^explore|^run .* --machine hopper|--plan out\b|helion/")
"""A search takes minutes, and the next two need a GPU and a card. Helion's examples have tests of their own."""
READERS_FILES = re.compile(r"(main\.c|graph\.json|model\.onnx|in\.npz|trial-N\.toml)\b")
EXTRAS = {".c": "ziglang", ".mlir": "iree.compiler", "import torch": "torch", "import optuna": "optuna"}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def each_block(*languages):
    return [pytest.param(text, id=f"{p.stem}-{n}") for p in PAGES for n, text in enumerate(blocks(p, *languages))]


def commands(page):
    """The list of commands in usage.md is a synopsis, and no example."""
    lines = "".join(text for text in blocks(page, "sh", "console", "text") if "[OPTIONS]" not in text)
    return [shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?tilewright (.*)", lines, re.MULTILINE)]


def require_extras(text):
    for sign, module in EXTRAS.items():
        if re.search(rf"{re.escape(sign)}(?![\w.])", text):
            pytest.importorskip(module)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The examples, and the files that the pages show under the names that their commands use."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("my-card.toml").write_text(blocks(ROOT / "docs/machines.md", "toml")[0])
    Path("pins.json").write_text(blocks(ROOT / "docs/plans.md", "json")[0])


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_commands(page, tilewright):
    """Those that cannot be run here must at least have options that exist."""
    for name, *arguments in commands(page):
        get_command(app).commands[name].make_context(name, list(arguments))
        line = " ".join([name, *arguments])
        if not (NOT_RUN.search(line) or READERS_FILES.search(line)):
            require_extras(line)
            status, _, err = tilewright(name, *arguments)
            assert status == 0, f"tilewright {line}\n{err}"


@pytest.mark.parametrize("text", each_block("python"))
def test_python(text):
    """A block that imports the package is whole, and runs. A fragment must parse."""
    code = compile(text, "<docs>", "exec")
    if "import tilewright as tw" in text:
        require_extras(text)
        exec(code, {})


@pytest.mark.parametrize("text", each_block("toml"))
def test_machines_and_studies(text):
    (path := Path("studies/file.toml")).parent.mkdir()
    Path("c").symlink_to(ROOT / "examples/c")
    path.write_text(text)
    assert (read_study if "[[workloads]]" in text else tw.load_machine)(path).name


@pytest.mark.parametrize("text", each_block("mlir"))
def test_ir(text, tilewright):
    Path("kernel.mlir").write_text(text)
    assert tilewright("opt", "kernel.mlir")[0] == 0


def test_the_readme_shows_the_real_kernel_and_the_manual_the_real_keys(tilewright):
    assert blocks(ROOT / "README.md", "python")[0] in (ROOT / "examples/matmul.py").read_text()
    tilewright("plan", "examples/matmul.py", "--json", "run.json")
    shown, real = json.loads(blocks(ROOT / "docs/usage.md", "json")[0]), json.loads(Path("run.json").read_text())
    assert shown.keys() == real.keys() and shown["launches"][0].keys() <= real["launches"][0].keys()
