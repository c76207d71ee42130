"""docs/machines.md against the model that reads machine files."""

import re
from pathlib import Path

from pydantic import BaseModel

from tilewright.machine.files import load_mesh

PAGE = (Path(__file__).parents[2] / "docs/machines.md").read_text()


def test_every_field_is_documented():
    machine = load_mesh("wormhole")
    for table in type(machine).model_fields:
        value = getattr(machine, table)
        names = type(value).model_fields if isinstance(value, BaseModel) else [table]
        section = next((part for part in PAGE.split("\n### ")[1:] if f"`[{table}]`" in part.splitlines()[0]), PAGE)
        assert [name for name in names if not re.search(rf"`({table}\.)?{name}`", section)] == []


def test_the_example_loads(tmp_path):
    (tmp_path / "example.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    machine = load_mesh(tmp_path / "example.toml")
    assert machine.noc.link_bytes_per_cycle == 60
    assert "tanh" not in machine.vector.float_cycles
