from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
STUDY = f"""format = 1
base = "wormhole"

[budget]
trials = 4

[space]
grid.0 = {{ min = 1, max = 4 }}
dram.datasheet_gb_per_s = [144, 288]

[[workloads]]
file = "{EXAMPLES / "matmul.py"}"
arguments = ["--size", "64", "64", "64"]
"""


@pytest.fixture
def write_study(tmp_path):
    """Writes a small mesh study, with each (old, new) pair of texts replaced."""

    def write(*changes, name="study.toml"):
        text = STUDY
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write
