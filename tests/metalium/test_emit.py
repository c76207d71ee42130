"""What can be known of an emitted folder without the vendor's runtime."""

import ast
from dataclasses import replace

import numpy as np
import pytest

from tests.metalium import scalar_cases
from tests.metalium.movement_cases import multicast_matmul
from tests.sim.values_harness import MACHINE
from tilewright.diagnostics import CheckError, InputError, Location
from tilewright.mesh.metalium import check_size, code_bytes, runtime_arguments
from tilewright.mesh.program import Role


def test_folder_stands_alone(tmp_path):
    case = multicast_matmul()
    (tmp_path / "outputs.npz").write_text("from an earlier kernel")
    case.emit(MACHINE, tmp_path)
    assert not (tmp_path / "outputs.npz").exists()
    for role in Role:
        lines = (tmp_path / f"{role}.cpp").read_text().splitlines()
        ours = [line.split('"')[1] for line in lines if line.startswith('#include "tw_')]
        assert ours and all((tmp_path / header).exists() for header in ours)
    tree = ast.parse((tmp_path / "host.py").read_text())
    assert "tilewright" not in {
        alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names
    }
    inputs = np.load(tmp_path / "inputs.npz")
    np.testing.assert_array_equal(inputs["t0"].ravel(), case.rig.contents["t0"].astype("f4"))


def test_users_text_stays_text(tmp_path):
    source = tmp_path / "kernel.py"
    source.write_text("x = kernel_main('é')  # \\\n")
    case = multicast_matmul()
    name = 'odd"\nname\\'
    code = {role: (replace(body[0], location=Location(str(source), 1)),) for role, body in case.program.code.items()}
    replace(case, program=replace(case.program, name=name, code=code)).emit(MACHINE, tmp_path / "out")
    text = (tmp_path / "out" / "reader.cpp").read_text()
    assert "// kernel.py:1: x = " in text and text.count("kernel_main") == 1
    assert "\\\n" not in text and "\nname" not in text
    tree = ast.parse((tmp_path / "out" / "host.py").read_text())
    table = next(node.value for node in tree.body if isinstance(node, ast.Assign))
    assert ast.literal_eval(table)["kernel"] == name


def test_unwritable_folder_gets_a_diagnostic(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to"):
        multicast_matmul().emit(MACHINE, tmp_path / "file" / "out")


def test_size_does_not_grow_with_trips():
    short, long = (multicast_matmul(steps=steps).program for steps in (3, 48))
    assert [code_bytes(short, role) for role in Role] == [code_bytes(long, role) for role in Role]


def test_arguments_are_addresses_and_coordinates():
    program = multicast_matmul((3, 2)).program
    assert [runtime_arguments(program, role) for role in Role] == [1 + 5, 0, 2 + 5]


def test_program_that_may_not_load_is_refused():
    """These functions of doubles take 19 KB, which Wormhole's writer can hold and its reader cannot."""
    program = scalar_cases.CASES["functions-f64"]().program
    check_size(program, MACHINE)
    swapped = {**program.code, Role.READER: program.code[Role.WRITER], Role.WRITER: program.code[Role.READER]}
    with pytest.raises(CheckError, match="bytes of code on the reader, and a core of wormhole has room for 16,384"):
        check_size(replace(program, code=swapped), MACHINE)
    with pytest.raises(CheckError, match="bytes of code and arguments"):
        check_size(replace(program, code={**program.code, Role.WRITER: program.code[Role.WRITER] * 9}), MACHINE)
