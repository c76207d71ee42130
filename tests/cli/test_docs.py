"""The README and the manual as they stand: their examples run, their links lead somewhere, and they omit no option."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
from pydantic import BaseModel
from typer.main import get_command

import tilewright as tw
from tilewright.cli import app
from tilewright.explore.study import read_study
from tilewright.mesh.plan import Delivery
from tilewright.pipeline.settings import OPTIONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
FENCE = re.compile(r"(?:[Ss]ave this as `([\w.-]+)`:\n\n)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_RUN = re.compile(r"^explore|^run .* --machine hopper|--plan candidates|helion/")
"""A search takes minutes, and the next two need a GPU and a card. Helion's examples have tests of their own."""
READERS_FILES = re.compile(r"\S*(?:main\.c|in\.npz|my-card\.toml|trial-N\.toml)")
"""A command that names one of these runs only if its page has made it."""
EXTRAS = {
    ".c": "ziglang",
    ".mlir": "iree.compiler",
    ".onnx": "onnx",
    "import torch": "torch",
    "import optuna": "optuna",
}


class Block(NamedTuple):
    name: str
    """Of the file that the reader is told to save it as."""
    language: str
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language=None):
    return [Block(*found) for found in FENCE.findall(read(page)) if language in (None, found[1])]


def outline(output):
    """Each line's first word, with the cycles that the line starts by giving."""
    lines = (line for line in output.splitlines() if line.strip(" ."))
    return {
        line.split()[0]: [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) cycles", line)[:1]] for line in lines
    }


def run_commands(block, tilewright):
    """Those that cannot be run here must at least have options that exist. A transcript may be 10% out of date."""
    for line, shown in re.findall(r"^(?:\$ )?tilewright (.*)\n((?:(?!\$|tilewright).*\n)*)", block.text, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        get_command(app).commands[name].make_context(name, list(arguments))
        if NOT_RUN.search(line) or not all(Path(file).exists() for file in READERS_FILES.findall(line)):
            continue
        status, out, err = tilewright(name, *arguments)
        assert status == 0, f"tilewright {line}\n{err}"
        if block.language == "console":
            real = outline(err + out)
            for word, cycles in outline(shown).items():
                assert real.get(word) == pytest.approx(cycles, rel=0.1), f"tilewright {line}\n{err}{out}"


def follow(block, tilewright):
    """A Python block that imports the package is whole, and runs. A fragment must parse."""
    suffix = {"python": "py"}.get(block.language, block.language)
    (path := Path(block.name or f"unnamed/block.{suffix}")).write_text(block.text, encoding="utf-8")
    if block.language == "python":
        code = compile(block.text, str(path), "exec")
        if "import tilewright as tw" in block.text:
            exec(code, {})
    elif block.language == "toml":
        assert (read_study if "[[workloads]]" in block.text else tw.load_machine)(path).name
    elif block.language == "json":
        assert json.loads(block.text)
    elif block.language == "mlir":
        assert tilewright("opt", path)[0] == 0
    elif "[OPTIONS]" not in block.text:  # A synopsis is no example.
        run_commands(block, tilewright)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A checkout's examples. A study that has no name lies as if among them."""
    monkeypatch.chdir(tmp_path)
    Path("unnamed").mkdir()
    Path("examples").symlink_to(ROOT / "examples")
    Path("c").symlink_to(ROOT / "examples/c")
    Path("pins.json").write_text(blocks("docs/plans.md", "json")[0].text)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@each_page
def test_the_examples_in_order(page, tilewright):
    for block in blocks(page):
        for sign, module in EXTRAS.items():
            if re.search(rf"{re.escape(sign)}(?![\w.])", block.text):
                pytest.importorskip(module)
        follow(block, tilewright)


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", read(page))):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_the_sources_and_benchmarks_that_are_named_exist(page):
    folders = ROOT, ROOT / "src/tilewright", ROOT / "src/tilewright/mesh"
    paths = re.findall(r"`([a-z_]+/[\w/.-]*(?:/|\.py|\.h|\.toml))`", read(page))
    paths += [module.replace(".", "/") for module in re.findall(r"python -m (benchmarks[\w.]*)", read(page))]
    assert [path for path in paths if not any(any(folder.glob(f"{path.rstrip('/')}*")) for folder in folders)] == []


def test_the_readme_shows_the_real_kernel_and_the_manual_the_real_keys(tilewright):
    assert blocks("README.md", "python")[0].text in read("examples/matmul.py")
    tilewright("plan", "examples/matmul.py", "--json", "run.json")
    shown, real = json.loads(blocks("docs/usage.md", "json")[0].text), json.loads(Path("run.json").read_text())
    assert shown.keys() == real.keys() and shown["launches"][0].keys() <= real["launches"][0].keys()


def unmentioned(names, *pages):
    text = "".join(read(f"docs/{page}.md") for page in pages)
    return [name for name in names if not re.search(rf"[`. ]{re.escape(name)}[`=( .]", text)]


def test_the_references_omit_nothing():
    commands = get_command(app).commands.values()
    options = [option for command in commands for each in command.params for option in each.opts if option[0] == "-"]
    assert unmentioned(options, "usage", "explore", "c") == []
    assert unmentioned([*(f"tw.{name}" for name in tw.__all__), *OPTIONS], "usage") == []
    assert unmentioned([*tw.Plan.model_fields, *Delivery.model_fields], "plans") == []
    tables = [tw.load_machine("fusion")]
    for table in tables:
        tables += [value for _, value in table if isinstance(value, BaseModel)]
    assert unmentioned([name for table in tables for name in type(table).model_fields], "cgra") == []
