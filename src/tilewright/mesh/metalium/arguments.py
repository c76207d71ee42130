"""The run-time arguments of a kernel. They are the same on every core, which asks the firmware where it is."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir.dtypes import DType
from tilewright.mesh.program import (
    MeshProgram,
    Multicast,
    MulticastSemaphore,
    Role,
    ScalarCode,
    Send,
    Signal,
    Transfer,
    walk,
)
from tilewright.mesh.scalar_ops import Deposit, Fetch
from tilewright.mesh.tensors import DeviceTensor


@dataclass(frozen=True)
class Arguments:
    """In order: the tensors' addresses, the scalars' words, and the network's coordinates of each column and row."""

    tensors: tuple[DeviceTensor, ...]
    scalars: dict[str, DType]
    mesh: tuple[int, int] | None
    """How many columns and rows, if the kernel reaches other cores."""

    @staticmethod
    def of(program: MeshProgram, role: Role) -> Arguments:
        statements = list(walk(program.code[role]))
        steps = [step for statement in statements if isinstance(statement, ScalarCode) for step in statement.steps]
        tensors = {part.tensor for part in (*statements, *steps) if isinstance(part, Transfer | Fetch | Deposit)}
        variables = {name for statement in statements for name in statement.variables}
        remote = any(isinstance(part, Multicast | MulticastSemaphore | Send | Signal) for part in statements)
        return Arguments(
            tuple(tensor for tensor in program.tensors if tensor in tensors),
            {name: dtype for name, (_, dtype) in program.scalars.items() if name in variables},
            program.cores if remote else None,
        )


def words(dtype: DType) -> int:
    return 2 if dtype.numpy.itemsize == 8 else 1


def runtime_arguments(program: MeshProgram, role: Role) -> int:
    """How many words of run-time arguments a kernel takes."""
    arguments = Arguments.of(program, role)
    return len(arguments.tensors) + sum(map(words, arguments.scalars.values())) + sum(arguments.mesh or ())
