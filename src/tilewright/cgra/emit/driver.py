"""The host's program as C, one line for each instruction that the simulator times."""

from __future__ import annotations

import re

from tilewright.cgra.alu import Op
from tilewright.cgra.loops.nest import Buffer, Space
from tilewright.cgra.program import Awaited, Do, Instruction, Program
from tilewright.machine.fabric import Fabric


def fabric_header(fabric: Fabric) -> str:
    constants = {
        "WORD_BYTES": fabric.word_bytes,
        "BANK_BYTES": fabric.scratchpad.bank_bytes,
        "REACH": fabric.scratchpad.reach,
        "QUEUE": fabric.sequencer.queue,
        "DRAM_CYCLES": fabric.dma.latency_cycles,
    }
    lines = [
        f"/* The fabric {fabric.name}. */",
        "#pragma once",
        *(f"#define TW_{name} {n}" for name, n in constants.items()),
    ]
    return "\n".join([*lines, f"enum {{ {', '.join(f'TW_{op.name}' for op in Op)} }};", ""])


def driver_source(program: Program) -> str:
    lines = ["/* The host's side of one kernel. `dram` holds the memories, each at the offset that its space gives. */"]
    lines += ['#include "operations.h"', '#include "soc.h"', ""]
    for number, configuration in enumerate(program.configurations):
        words = ", ".join(f"0x{address:04x}{word:08x}" for address, word in configuration.words.items())
        lines.append(f"static const uint64_t configuration{number}[] = {{{words}}};")
    for number, space in enumerate(program.spaces):
        lines.append(
            f"static const struct tw_space space{number} = {_space(space, program)}; /* {_name(space.name)} */"
        )
    lines += [
        "",
        f"/* Arguments: {', '.join(map(_name, program.scalars)) or 'none'}. Returns 1 if a loop does not end. */",
    ]
    lines += ["int tw_kernel(uint8_t *dram, const int64_t *arguments) {", "    int loaded = -1;"]
    lines.append(f"    int64_t queued = 0, configured = 0, tickets[{len(program.transfers) + 1}] = {{0}};")
    arguments = {register: f"arguments[{place}]" for place, register in enumerate(program.scalars.values())}
    for register, number in enumerate(program.registers):
        lines.append(f"    int64_t r{register} = {arguments.get(register) or _number(number)};")
    labels = {each.item for each in program.instructions if each.do is Do.BRANCH}
    for index, each in enumerate([*program.instructions, None]):
        lines += [f"at{index}:"] * (index in labels) + [f"    {_statement(each, program) if each else 'return 0'};"]
    return "\n".join([*lines, "}", ""])


def _name(text: str) -> str:
    return re.sub(r"[^\w.@]", "_", text, flags=re.ASCII)


def _number(number: int) -> str:
    return str(number) if abs(number) < 1 << 31 else f"(int64_t)UINT64_C({number % (1 << 64):#x})"


def _space(space: Space, program: Program) -> str:
    fields = {"origin": program.origin(space), "size": space.size, "shift": space.dtype.numpy.itemsize.bit_length() - 1}
    banks = space.banks if isinstance(space, Buffer) else None
    place = {"bank": f"{banks.group} * TW_REACH + {banks.first}", "banks": banks.count} if banks else {}
    return f"{{{', '.join(f'.{name} = {value}' for name, value in (fields | place).items())}}}"


def _statement(step: Instruction, program: Program) -> str:
    target, a, b, c, item = f"r{step.target}", f"r{step.a}", f"r{step.b}", f"r{step.c}", step.item
    if step.do is Do.TRANSFER:
        transfer = program.transfers[item]
        spaces = f"&space{program.number(transfer.buffer)}, &space{program.number(transfer.buffer.memory)}"
        shape = f"{a}, {b}, {c}, {transfer.pitch}, {transfer.room}, {target}"
        call = f"tw_transfer({int(transfer.direction == 'out')}, dram, {spaces}, {shape}), tickets[{item}] = ++queued"
        return "/* This part of a buffer is put to use as it is. */" if transfer.direction == "claim" else call
    if step.do is Do.APPLY:
        return f"{target} = tw_apply(TW_{Op(item).name}, {step.number}, {a}, {b}, {c})"
    words = f"configuration{item}, sizeof configuration{item} / 8"
    tickets = {Awaited.TRANSFER.value: f"tickets[{item}]", Awaited.CONFIGURATION.value: "configured"}
    return {
        Do.LOAD: f"{target} = tw_load(dram, &space{item}, {a} + {step.number})",
        Do.STORE: f"tw_store(dram, &space{item}, {a} + {step.number}, {b})",
        Do.BRANCH: f"if ({a} < {b}) goto at{item}",
        Do.CONFIGURE: f"if (loaded != {item}) tw_await_array(), tw_configure({words}), loaded = {item}, "
        "configured = ++queued",
        Do.PARAMETER: f"tw_parameter({item}, {a})",
        Do.EXECUTE: f"tw_execute({a}, {b}, {c}, {int(step.number)})",
        Do.AWAIT_ARRAY: "tw_await_array()",
        Do.AWAIT_DMA: f"tw_await_dma(queued - {tickets.get(step.number, 'queued')})",
        Do.RESULT: f"{target} = tw_result({item}, {step.number})",
        Do.GIVE_UP: "return 1",
    }[step.do]
