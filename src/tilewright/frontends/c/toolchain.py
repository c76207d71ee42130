"""Clang, from the ziglang package, and LLVM's passes, from llvmlite. Nothing else needs to be installed."""

from __future__ import annotations

import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.diagnostics import InputError, KernelError, Location, require
from tilewright.frontends.c.syntax import Module, unquote

_SUFFIXES = (".c", ".cpp", ".cc", ".cxx")
_TO_IR = (
    *("-S", "-emit-llvm", "-O1", "-UNDEBUG", "-Xclang", "-disable-llvm-passes", "-Xclang", "-disable-lifetime-markers"),
    *("-gline-tables-only", "-fdebug-compilation-dir=.", "-fno-discard-value-names"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"),
    # gcc only warns of these, so programs that have them are about.
    *("-Wno-implicit-function-declaration", "-Wno-implicit-int", "-Wno-incompatible-pointer-types", "-Wno-date-time"),
)
_MOST_ROUNDS = 8
"""Inlining is repeated, because each round may reveal which function a pointer holds."""


def _clang(arguments: Sequence[str | Path], *, cpp: bool) -> subprocess.CompletedProcess[str]:
    zig = Path(require("ziglang", "cgra").__file__).with_name("zig")
    common = ["-target", f"{platform.machine()}-linux-gnu", "-w", "-fno-sanitize=all", "-fno-color-diagnostics"]
    command = [zig, "c++" if cpp else "cc", *common, *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)


def compile_sources(sources: Sequence[Path], flags: Sequence[str], folder: Path) -> Module:
    """The whole program as one module, with its scalar variables in registers."""
    llvm, units = require("llvmlite.binding", "cgra"), []
    context = llvm.create_context()
    for source in sources:
        if source.suffix not in _SUFFIXES or not source.is_file():
            problem = "this is not a C or C++ source file" if source.is_file() else "there is no such file"
            hint = f"name files that end in {', '.join(_SUFFIXES)}, and put the program's own arguments after `--`"
            raise InputError(problem, Location(str(source)), hint=hint)
        path = f"./{source}" if str(source).startswith(("-", "@")) else source
        done = _clang([*_TO_IR, *flags, path, "-o", folder / "unit.ll"], cpp=source.suffix != ".c")
        if done.returncode:
            raise _compile_error(done.stderr, source)
        units.append(llvm.parse_assembly((folder / "unit.ll").read_text(), context))
    whole = units[0]
    for source, unit in zip(sources[1:], units[1:], strict=True):
        try:
            whole.link_in(unit)
        except RuntimeError as error:
            raise KernelError(str(error).strip(), Location(str(source)), hint="define it in one file only") from None
    _run_passes(whole, ["sroa"])
    return Module(str(whole))


def _compile_error(output: str, source: Path) -> KernelError:
    found = re.findall(r"^(.+?):(\d+):(\d+): (?:fatal )?error: (.*)$", output, re.MULTILINE)
    if not found:
        return KernelError("this file does not compile", Location(str(source)), notes=output.splitlines()[:5])
    (file, line, column, message), *others = found
    return KernelError(
        message,
        Location(file, int(line), int(column)),
        notes=[f"{file}:{line}: {message}" for file, line, _, message in others[:5]],
        hint="give the header's folder with -I" if "file not found" in message else None,
    )


def _run_passes(module: Any, names: Sequence[str]) -> None:
    llvm = require("llvmlite.binding", "cgra")
    llvm.initialize_native_target()
    builder = llvm.create_pass_builder(
        llvm.Target.from_default_triple().create_target_machine(), llvm.PipelineTuningOptions()
    )
    manager = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, builder)


def inline_into(program: Module, symbol: str, folder: Path) -> Module:
    """A module in which a function holds the code of all that it calls, unless that recurses."""
    text = re.sub(r"(?m)^attributes #.*", lambda line: re.sub(r"\b(noinline|optnone) ", "", line[0]), program.text)
    # `main` and the constructors go, so that nothing is spent on inlining into them.
    text = re.sub(r"(?m)^@llvm\.(global_[cd]tors|used|compiler\.used) = .*$", "", text)
    llvm = require("llvmlite.binding", "cgra")
    context = llvm.create_context()
    module = llvm.parse_assembly(text, context)
    strings = Path(__file__).with_name("strings.c")
    declared = {each.name for each in module.functions if each.is_declaration}
    if wanted := declared.intersection(re.findall(r"(?m)^\w.*?(\w+)\(", strings.read_text())):
        _clang([*_TO_IR, "-g0", "-fno-builtin", strings, "-o", folder / "strings.ll"], cpp=False).check_returncode()
        library = llvm.parse_assembly((folder / "strings.ll").read_text(), context)
        for function in (each for each in library.functions if each.name not in wanted):
            function.linkage = "internal"
        module.link_in(library)
    for function in (each for each in module.functions if not each.is_declaration):
        is_kernel = function.name == unquote(symbol[1:])
        function.linkage = "external" if is_kernel else "internal"
        if not is_kernel:
            function.add_function_attribute("alwaysinline")
    _run_passes(module, ["global_dead_code_eliminate", "lower_invoke", "simplify_cfg"])
    text = str(module)
    for _ in range(_MOST_ROUNDS):
        _run_passes(module, ["always_inliner", "sroa", "simplify_cfg", "dead_code_elimination"])
        text, before = str(module), text
        if text == before or text.count("\ndefine ") == 1 or len(text) > 4 * len(before):
            break
    return Module(text)


def link(text: str, folder: Path, source: Path) -> Path:
    """An executable from a module and the harness's own code."""
    (folder / "program.ll").write_text(text)
    cpp = re.search(r"^(declare [^@]*@|@(?=\S+ = external))(_Z|__cxa_[^a]|__gxx)", text, re.MULTILINE) is not None
    inputs = [folder / "program.ll", Path(__file__).with_name("harness.c")]
    done = _clang(["-O0", "-s", *inputs, "-lm", "-o", folder / "program"], cpp=cpp)
    if missing := re.findall(r"undefined symbol: (.*)", done.stderr):
        hint = "name the file that defines it after this one"
        raise KernelError(f"the program has no definition of `{missing[0]}`", Location(str(source)), hint=hint)
    if done.returncode:
        raise KernelError("the program does not link", Location(str(source)), notes=done.stderr.splitlines()[:5])
    return folder / "program"
