import subprocess
import sys

import pytest

from tilewright.diagnostics import InputError
from tilewright.ir.primitives import PRIMITIVES
from tilewright.machine.files import load_machine, presets, save_machine


def test_the_presets_are_the_cards():
    wormhole, blackhole = load_machine("wormhole"), load_machine("blackhole")
    assert {"blackhole", "wormhole"} <= set(presets())
    assert (wormhole.grid, len(wormhole.dram.banks), wormhole.matrix.fidelity) == ((8, 8), 12, "hifi3")
    assert (blackhole.grid, len(blackhole.dram.banks), blackhole.matrix.fidelity) == ((12, 10), 8, "hifi4")
    assert (wormhole.position(4, 5), blackhole.position(7, 0)) == ((6, 7), (10, 2))


@pytest.mark.parametrize("name", ["blackhole", "wormhole"])
def test_a_saved_machine_loads_again(tmp_path, name):
    machine = load_machine(name)
    save_machine(machine, tmp_path / "saved.toml")
    assert load_machine(tmp_path / "saved.toml") == machine
    assert load_machine(tmp_path / "saved.toml").digest == machine.digest != machine.with_cores(2, 2).digest
    assert {*machine.vector.float_cycles, *machine.vector.integer_cycles} <= {*PRIMITIVES, "round_bf16", "round_fp16"}


def test_a_file_changes_its_base(tmp_path):
    (tmp_path / "a.toml").write_text('format = 1\nbase = "wormhole"\nnoc.hop_cycles = 3\nnoc.linked_multicast = false')
    (tmp_path / "b.json").write_text('{"format": 1, "base": "a.toml", "vector": {"float_cycles": {"exp": false}}}')
    machine, base = load_machine(tmp_path / "b.json"), load_machine("wormhole")
    assert (machine.noc.hop_cycles, machine.noc.linked_multicast, machine.noc.size) == (3, False, base.noc.size)
    assert set(base.vector.float_cycles) - set(machine.vector.float_cycles) == {"exp"}


@pytest.mark.parametrize(
    ("lines", "line", "text"),
    [
        ("[l1]\nusable_byte = 4", 4, "did you mean `usable_bytes`?"),
        ("[l1]\nusable_bytes = -4", 4, "greater than 0"),
        ("clock_ghz = nan", 3, "`clock_ghz` cannot be nan"),
        ("clock_ghz = true", 3, "`clock_ghz` cannot be True"),
        ("grid = [9, 8]", 3, "use at most 8x10 cores"),
        ("grid = [8]", 3, "`grid[1]` is missing"),
        ("l1 = 3", 3, "`l1` cannot be 3"),
        ("[dram]\nbanks = [[[0, 40], [0, 1]]]", 4, "bank 0 lies outside"),
        ("[dram]\nbanks = [[[0, 1]]]", 4, "1 positions for 2 networks"),
        ("[dram]\nsustained_gb_per_s = 900", 4, "above its datasheet rate"),
        ("[dram]\ndatasheet_gb_per_s = 100", 3, "above its datasheet rate"),
        ("[workers]\ncolumns = [1, 1, 2, 3, 4, 6, 7, 8]", 4, "must increase"),
        ('[matrix]\nfidelity = "hifi9"', 4, "'hifi4'"),
        ("[vector.float_cycles]\nepx = 3", 4, "did you mean `exp`?"),
    ],
)
def test_a_faulty_machine_is_diagnosed(tmp_path, lines, line, text):
    (tmp_path / "m.toml").write_text(f'format = 1\nbase = "wormhole"\n{lines}\n')
    with pytest.raises(InputError) as caught:
        load_machine(tmp_path / "m.toml")
    assert caught.value.location.line == line
    assert caught.value.hint
    assert text in str(caught.value)


@pytest.mark.parametrize(
    ("base", "text"),
    [('"wormhol"', "did you mean `wormhole`?"), ('"m.toml"', "own base"), ('"n.toml"', "no file"), ("3", "must be")],
)
def test_a_faulty_base_is_diagnosed(tmp_path, base, text):
    (tmp_path / "m.toml").write_text(f"format = 1\nbase = {base}\n")
    with pytest.raises(InputError) as caught:
        load_machine(tmp_path / "m.toml")
    assert caught.value.location.line == 2
    assert text in str(caught.value)


def test_a_faulty_name_or_grid_is_diagnosed():
    with pytest.raises(InputError, match="did you mean `blackhole`"):
        load_machine("blakhole")
    with pytest.raises(InputError, match="from 1x1 to 8x10"):
        load_machine("wormhole").with_cores(0, 3)


def test_machines_and_sweep_times_need_no_numba():
    script = "import sys, tilewright.machine.files as f, tilewright.mesh.sim.compute_time; f.load_machine('wormhole')"
    assert subprocess.run([sys.executable, "-c", f"{script}; sys.exit('numba' in sys.modules)"]).returncode == 0
