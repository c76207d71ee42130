import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tilewright import cache
from tilewright.diagnostics import InputError
from tilewright.files import withdraw_folder, write_file, write_folder

MATMUL = str(Path(__file__).parents[2] / "examples" / "matmul.py")
SMALL = ("--", "--size", "96", "200", "70")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".emitted")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_emit_keeps_what_others_wrote_or_changed(tilewright, tmp_path, caplog):
    tilewright("plan", MATMUL, "--emit", tmp_path, *SMALL)
    (folder,) = tmp_path.iterdir()
    theirs = {"notes.txt": b"1", "timing.json": b"2", "outputs.npz": b"3"}
    for name, content in theirs.items():
        (folder / name).write_bytes(content)
    before = contents(folder)
    tilewright("plan", MATMUL, "--emit", tmp_path, *SMALL)
    assert contents(folder) == before

    (folder / "reader.cpp").write_bytes(b"4")
    (folder / "inputs.npz").write_bytes(b"5")
    assert tilewright("plan", MATMUL, "--emit", tmp_path, "--cores", "1x1", *SMALL)[0] == 0
    kept = {"timing.json.~1~": b"2", "outputs.npz.~1~": b"3", "reader.cpp.~1~": b"4", "inputs.npz.~1~": b"5"}
    after = contents(folder)
    assert {name: content for name, content in after.items() if len(content) == 1} == {"notes.txt": b"1", **kept}
    assert {name for name in after if "~" in name} == kept.keys()
    assert "reader.cpp.~1~" in caplog.text


def test_a_folder_sheds_only_its_own_old_files(tmp_path):
    write_folder(tmp_path, {"old": "1", "edited": "2", "same": "3"})
    (tmp_path / "edited").write_text("mine")
    write_folder(tmp_path, {"same": "3", "new": "4"})
    assert contents(tmp_path) == {"edited": b"mine", "same": b"3", "new": b"4"}
    withdraw_folder(tmp_path)
    assert os.listdir(tmp_path) == ["edited"]


class Failing:
    def __init__(self, error):
        self.error = error

    def __array__(self, *_, **__):
        raise self.error


@pytest.mark.parametrize(("error", "seen"), [(KeyboardInterrupt(),) * 2, (OSError(28, "No space"), InputError(""))])
def test_a_write_that_stops_half_way_changes_nothing(tmp_path, error, seen):
    write_folder(tmp_path, {"a": "old", "b": "old"})
    arrays = {"first": np.ones(9), "second": Failing(error)}
    with pytest.raises(type(seen)):
        write_folder(tmp_path, {"a": "new", "b": arrays})
    with pytest.raises(type(seen)):
        write_file(tmp_path / "a", arrays)
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


def test_a_file_keeps_its_permissions_and_its_links(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to(private)
    write_file(tmp_path / "link", "text")
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("text", 0o600)


def test_standard_output_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("0\n")
    code = "from tilewright.files import write_file; print(1); write_file('/dev/stdout', '2\\n'); print(3)"
    with log.open("a") as stream:
        subprocess.run([sys.executable, "-c", code], stdout=stream, check=True)
    assert log.read_text().split() == list("0123")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--json", "script.py"), "a file that this run reads"),
        (("--json", "out", "--trace", "./out"), "a file that `--json` writes"),
        (("--report", "."), "it is a folder"),
        (("--emit", "script.py/out"), "is not a folder"),
    ],
)
def test_a_bad_destination_is_refused_before_the_run(tilewright, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text("print('ran')")
    status, out, err = tilewright("run", "script.py", *options)
    assert (status, out, words in err) == (2, "", True), err


def test_writers_that_share_a_cache_entry_never_tear_it():
    def use(letter):
        cache.remember("shared", letter * 100_000)
        return cache.recall("shared")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, "abcd" * 10)) <= {letter * 100_000 for letter in "abcd"}


def test_two_processes_share_a_cache_and_write_the_same_bytes(tmp_path):
    def start(name):
        options = "--emit", tmp_path / name, "--dump-ir", tmp_path / name / "ir", "--trace", tmp_path / name / "trace"
        variables = os.environ | {"PYTHONHASHSEED": name, "TILEWRIGHT_CACHE": str(tmp_path / "cache")}
        return subprocess.Popen([sys.executable, "-m", "tilewright", "run", MATMUL, *options, *SMALL], env=variables)

    assert [process.wait() for process in [start("1"), start("2")]] == [0, 0]
    assert contents(tmp_path / "1") == contents(tmp_path / "2") != {}


def test_an_interrupt_stops_a_long_simulation(tmp_path):
    (script := tmp_path / "long.py").write_text(
        "import numpy as np\nfrom matmul import matmul\n"
        "matmul(*np.ones((3, 64, 64), np.float32))\nprint(flush=True)\n"
        "while True:\n    matmul(*np.ones((3, 2048, 2048), np.float32))\n"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "tilewright", "run", script, "--json", tmp_path / "run.json"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, str(Path(MATMUL).parent)])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, b"Traceback" in err, (tmp_path / "run.json").exists()) == (130, False, False), err
