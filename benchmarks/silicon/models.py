"""The operations of real models in device_ops.csv that our plans can express. The times are the profiler's.

Left out: batched and `MinimalMatmulOp` matmuls, element-wise rows that are sharded, broadcast or fused, and rows whose
slowest call took over twice as long as their fastest. A matmul's bias and activation are not simulated.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from benchmarks.baselines import ttnn
from benchmarks.silicon import matmuls
from benchmarks.silicon.cases import FORMATS, Case, nanoseconds, read_rows
from benchmarks.silicon.elementwise import BINARY, UNARY, count_tiles, elementwise
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.mesh.options import Storage
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.tensors import Layout

Row = Mapping[str, str]
_LAYOUTS = {"DRAM_INTERLEAVED": Layout.DRAM, "L1_INTERLEAVED": Layout.L1, "L1_HEIGHT_SHARDED": Layout.L1_HEIGHT}
_GRIDS = {20: (5, 4), 64: (8, 8), 110: (11, 10)}
"""By the most cores that any operation in the same log uses."""


def operations(path: Path) -> Iterator[Case]:
    rows = read_rows(path)
    for row in rows:
        grid = _GRIDS.get(max(int(other["cores"]) for other in rows if other["file"] == row["file"]))
        if not grid or float(row["kernel_ns_max"]) > 2 * float(row["kernel_ns_min"]):
            continue
        machine, is_matmul = _card(row["file"], load_mesh(row["arch"])).with_cores(*grid), row["op"] == "Matmul"
        if program := (_matmul if is_matmul else _elementwise)(row, machine):
            group = f"models: {'matmul' if is_matmul else 'element-wise'} on {grid[0]}x{grid[1]}"
            name = " ".join(
                [_primitive(row), *(row[key] for key in ("in0_shape", "in1_shape", "in0_dtype", "in0_mem"))]
            )
            simulate = partial(_nanoseconds, row["file"], program, grid)
            yield Case(row["arch"], group, name, float(row["kernel_ns_median"]), simulate)


def _card(log: str, machine: Mesh) -> Mesh:
    """A p100 has seven of the eight banks. Which one a card lacks is not recorded, so we take the last."""
    if "p100" not in log:
        return machine
    dram, share = machine.dram, 1 - 1 / len(machine.dram.banks)
    return machine.changed({"dram": {"banks": dram.banks[:-1], "sustained_gb_per_s": share * dram.sustained_gb_per_s}})


def _nanoseconds(log: str, program: MeshProgram, grid: tuple[int, int], machine: Mesh) -> float:
    return nanoseconds(program, grid, False, _card(log, machine))


def _storages(row: Row, *names: str) -> list[Storage]:
    """None of them, if one has a layout that is not restated."""
    places = [
        (FORMATS.get(row[f"{name}_dtype"]), _LAYOUTS.get(row[f"{name}_mem"].removeprefix("DEV_0_"))) for name in names
    ]
    return [Storage(*place) for place in places] if all(map(all, places)) else []


def _matmul(row: Row, machine: Mesh) -> MeshProgram | None:
    (*batch, m, k), n = map(int, row["in0_shape"].split("x")), int(row["in1_shape"].split("x")[-1])
    storages, wide = _storages(row, "in0", "in1", "out"), row["fp32_dest_acc_en"] == "1"
    if max(batch) > 1 or not storages:
        return None
    config = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", row["program_config"])}
    if config:
        blocks = config["out_block_h"], config["out_block_w"], config["in0_block_w"]
        axis, share = ("n", config["per_core_N"]) if config["mcast_in0"] else ("m", config["per_core_M"])
        plan = ttnn.tuned_matmul_1d(machine, 1, m, n, axis, share, blocks, wide)
        plan = plan.model_copy(update={"subblock": (config["out_subblock_h"], config["out_subblock_w"])})
    else:
        plan = matmuls.as_measured(machine, (m, k, n), [storage.format for storage in storages], wide)
    return matmuls.restated(machine, plan, (m, k, n), storages, row["fidelity"], wide, row["packer_l1_acc"] == "1")


def _primitive(row: Row) -> str:
    return "+".join(re.findall(r"OpType::(\w+)", row["eltwise_op"]))


def _elementwise(row: Row, machine: Mesh) -> MeshProgram | None:
    op = _primitive(row)
    is_binary = op in BINARY and row["in1_shape"] == row["in0_shape"]
    storages = _storages(row, "in0", "in1" if is_binary else "in0", "out")
    if not (is_binary or op in UNARY) or {storage.layout for storage in storages} - {Layout.DRAM, Layout.L1}:
        return None
    return elementwise(machine, op, count_tiles(row["in0_shape"]), storages) if storages else None
