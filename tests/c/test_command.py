import json
import subprocess
import sys


def tilewright(*words, cwd):
    command = [sys.executable, "-c", "from tilewright.cli import main; main()", "run", *words]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_sources_options_and_arguments(tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/scale.h").write_text("int scale(int);")
    (tmp_path / "scale.c").write_text("int scale(int x) { return x * FACTOR; }")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include <scale.h>
        int main(int count, char **words) { printf("%d %s", scale(count), words[1]); return 7; }""")
    options = ["--function", "scale", "-Iheaders", "-D", "FACTOR=5", "--machine", "reference", "--json", "out.json"]
    done = tilewright("main.c", "scale.c", *options, "--", "data.c", "-x", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (7, "15 data.c")
    assert [launch["kernel"] for launch in json.loads((tmp_path / "out.json").read_text())["launches"]] == ["scale"]


def test_a_crash_is_reported_as_a_shell_would(tmp_path):
    (tmp_path / "crash.c").write_text("int *f(void) { return 0; } int main(void) { return *f(); }")
    done = tilewright("crash.c", "--function", "f", "--machine", "reference", cwd=tmp_path)
    assert done.returncode == 139
    assert "killed by signal 11" in done.stderr and "Traceback" not in done.stderr
