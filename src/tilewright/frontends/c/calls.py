"""Makes each call of a C function into a launch."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.diagnostics import UnsupportedError
from tilewright.frontends.c.code import LONG, POINTER, RESULT, Function, Instruction, Operand
from tilewright.frontends.c.flow import Flow
from tilewright.frontends.c.instructions import BINARY, CASTS
from tilewright.frontends.c.layout import Situation
from tilewright.frontends.c.memory import CallMemory, Host
from tilewright.frontends.c.pointers import Offsets
from tilewright.frontends.c.translate import Translation, translate
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Argument, Device, Kernel, Launch
from tilewright.ir.primitives import evaluate
from tilewright.ir.text import format_ir


class Callee:
    """A function that runs on a device. A kernel is specialised on each argument until a call changes it."""

    def __init__(self, function: Function, llvm: str) -> None:
        self.function, self._flow, self._llvm = function, Flow.of(function), llvm
        self._definitions = {each.result: each for each in function.instructions()}
        self._first_values: dict[str, bytes] = {}
        self._offsets: dict[str, Offsets] = {}
        self._varying: set[str] = set()
        self._translations: dict[Situation, Translation] = {}
        self._kernels: dict[tuple[Situation, frozenset[str]], Kernel] = {}

    def call(self, device: Device, host: Host, values: Mapping[str, bytes]) -> None:
        """`values` has the bytes of each parameter, and the addresses of the globals and the result."""
        function = self.function
        numbers = {
            name: np.frombuffer(values[name], kind.dtype.numpy)
            for name in function.parameters
            if (kind := function.types[name]) is not POINTER
        }
        pointers = {
            name: np.frombuffer(values[name], np.uint64).item()
            for name in (*function.parameters, *function.globals, RESULT)
            if name not in numbers
        }
        locals_ = {
            name: self._size(each, numbers)
            for name, each in self._definitions.items()
            if name and each.opcode == "alloca"
        }
        memory = CallMemory(function, host, pointers, locals_)
        self._varying |= {name for name in numbers if self._first_values.setdefault(name, values[name]) != values[name]}
        sources = dict(memory.sources)
        for name in function.parameters:
            if name in sources and sources[name].space is not None:
                self._offsets[name] = sources[name].offsets | self._offsets.get(name, sources[name].offsets)
                sources[name] = replace(sources[name], offsets=self._offsets[name])
        narrow = frozenset(
            name for name, n in numbers.items() if function.types[name] is LONG and abs(n.item()) < 1 << 30
        )
        situation = Situation(tuple(sources.items()), tuple(memory.codes), memory.fences, narrow)
        if situation not in self._translations:
            self._translations[situation] = translate(self._flow, situation)
        translation = self._translations[situation]
        arguments: dict[str, Argument] = {**memory.buffers(translation.layout)}
        for name, parameter in translation.scalars.items():
            if name in numbers:
                arguments[parameter] = numbers[name].item()
            else:
                distance = memory.sources[name].offsets.first - sources[name].offsets.first
                arguments[parameter] = distance // translation.layout.step(sources[name])
        dynamic = frozenset(p for name, p in translation.scalars.items() if name in self._varying or name in sources)
        device.run(Launch(self._kernel(situation, dynamic), (1, 1, 1), arguments))
        memory.write_back(translation.layout)

    def _kernel(self, situation: Situation, dynamic: frozenset[str]) -> Kernel:
        def stages() -> Sequence[tuple[str, str]]:
            texts = [("llvm", self._llvm)]
            translate(self._flow, situation, lambda name, op: texts.append((name, format_ir(op))))
            return texts

        if (situation, dynamic) not in self._kernels:
            op = self._translations[situation].op
            digest = hashlib.sha256(f"{sorted(dynamic)}{format_ir(op)}".encode()).hexdigest()
            self._kernels[situation, dynamic] = Kernel(op, digest, dynamic, stages)
        return self._kernels[situation, dynamic]

    def _size(self, local: Instruction, numbers: Mapping[str, Array]) -> int:
        """The bytes of a local array, whose length may be computed from the arguments."""

        def value(operand: Operand) -> Array:
            if operand.name is None:
                return np.array([operand.number or 0], operand.type.dtype.numpy)
            if operand.name in numbers:
                return numbers[operand.name]
            each = self._definitions.get(operand.name)
            if each and all(inner.type is not POINTER for inner in each.operands):
                primitives = {**BINARY, **CASTS, "select": "select", "icmp": each.detail.removeprefix("s")}
                if each.opcode in primitives:
                    return evaluate(primitives[each.opcode], [*map(value, each.operands)], each.type.dtype)
            raise UnsupportedError(
                "the length of this array is not known when the function is called",
                local.location,
                hint="compute it from the function's numeric arguments alone, or give it a fixed length",
            )

        count, size = (int(value(operand).item()) for operand in local.operands)
        return max(count, 0) * size
