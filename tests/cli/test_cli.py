import json
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright import cache

MATMUL = str(Path(__file__).parents[2] / "examples" / "matmul.py")
SMALL = ("--", "--size", "96", "200", "70")


def test_run_leaves_standard_output_to_the_script(tilewright, tmp_path):
    status, out, err = tilewright("run", MATMUL, "--json", tmp_path / "run.json", "--cores", "2x3", *SMALL)
    assert (status, out) == (0, "relative error against NumPy: 0.0017\n")
    assert all(word in err for word in ("simulated", "bound", "plan", "bottleneck", "no reuse"))
    results = json.loads((tmp_path / "run.json").read_text())
    (launch,) = results["launches"]
    assert (results["format"], results["machine"], results["cycles"]) == (1, "wormhole", launch["cycles"])
    assert launch.keys() >= {"kernel", "bound_cycles", "bottleneck", "dram_bytes", "compile_seconds", "plan"}
    assert launch["cores"] <= [2, 3]


def test_plan_explains_and_leaves_the_outputs_unwritten(tilewright):
    status, out, err = tilewright("plan", MATMUL, "--machine", "blackhole", *SMALL)
    assert (status, out) == (0, "")
    assert "candidates" in err


def test_a_runs_plans_can_be_pinned(tilewright, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    tilewright("plan", MATMUL, "--json", first, "--cores", "1x2", *SMALL)
    tilewright("plan", MATMUL, "--json", second, "--plan", first, *SMALL)
    assert json.loads(first.read_text())["launches"][0]["plan"] == json.loads(second.read_text())["launches"][0]["plan"]


def test_dumped_ir_is_read_by_opt(tilewright, tmp_path):
    tilewright("plan", MATMUL, "--dump-ir", tmp_path / "ir", "--emit", tmp_path / "out", *SMALL)
    *_, kernel, _upstream, plan, program = sorted((tmp_path / "ir" / "000-matmul_kernel").iterdir())
    status, text, _ = tilewright("opt", kernel, "--passes", "cse,dce")
    assert (status, kernel.read_text().split() == text.split()[2:-1]) == (0, True)
    assert tilewright("plan", MATMUL, "--plan", plan, *SMALL)[0] == 0
    assert "reader" in program.read_text()
    assert (tmp_path / "out" / "000-matmul_kernel" / "host.py").exists()


def test_machine_shows_a_file_that_loads(tilewright, tmp_path):
    assert "wormhole\n" in tilewright("machine")[1]
    (tmp_path / "copy.toml").write_text(text := tilewright("machine", "blackhole")[1])
    assert tilewright("machine", tmp_path / "copy.toml") == (0, text, "")


def test_the_scripts_own_failures_are_its_own(tilewright, tmp_path):
    (script := tmp_path / "script.py").write_text("import sys\nprint(sys.argv[1:])\nsys.exit(7)\n")
    assert tilewright("run", script, "--", "-x", "1")[:2] == (7, "['-x', '1']\n")
    script.write_text("1 / 0\n")
    status, _, err = tilewright("run", script)
    assert (status, err.count("File "), "ZeroDivisionError" in err) == (1, 1, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--machine", "wormhol"), "did you mean `wormhole`"),
        (("--cores", "99x1"), "no grid of 99x1"),
        (("--cores", "many"), "not a grid"),
        (("--fidelity", "hifi9"), "did you mean"),
        (("--tensor", "b_ptr=fp7"), "not a format"),
        (("--tensor", "bptr=bfp8"), "did you mean `b_ptr`"),
        (("--top-k", "0"), "at least 1"),
        (("--l1-budget", "1000"), "matmul.py:"),
        (("--plan", "absent.json"), "absent.json"),
    ],
)
def test_bad_options_get_a_diagnostic(tilewright, options, words):
    status, _, err = tilewright("run", MATMUL, *options, *SMALL)
    assert (status, words in err, "Traceback" in err) == (2, True, False), err


def test_a_faulty_machine_file_is_refused_with_its_line(tilewright, tmp_path):
    (file := tmp_path / "chip.toml").write_text('format = 1\nbase = "wormhole"\n[noc]\nhop_cycle = 3\n')
    status, _, err = tilewright("run", MATMUL, "--machine", file)
    assert (status, "chip.toml:4" in err, "hint: did you mean `hop_cycles`" in err) == (2, True, True)


def test_a_damaged_cache_entry_is_not_used():
    cache.remember("key", "value")
    assert cache.recall("key") == "value"
    path = cache._path("key")
    path.write_text(path.read_text()[:-1])
    assert cache.recall("key") is None


def test_help_imports_nothing_heavy():
    code = "import sys, tilewright.cli; print({'numpy', 'triton', 'numba', 'xdsl', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
