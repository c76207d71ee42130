"""The functions that a kernel may call without defining them: LLVM's intrinsics and those of the C library."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from tilewright.diagnostics import Location, UnsupportedError
from tilewright.frontends.c.folding import Folder, width
from tilewright.frontends.c.syntax import Module
from tilewright.ir.dialect import dtype_of
from tilewright.ir.dtypes import DType


def _count_ones(build: Folder, value: SSAValue) -> SSAValue:
    bits = width(dtype_of(value))
    for span in (1 << power for power in range(bits.bit_length() - 1)):
        mask = ((1 << bits) - 1) // ((1 << span) + 1)
        value = build.apply(
            "add", build.apply("and", value, mask), build.apply("and", build.apply("ushr", value, span), mask)
        )
    return value


def _count_leading_zeros(build: Folder, value: SSAValue, *_: SSAValue) -> SSAValue:
    for power in range(width(dtype_of(value)).bit_length() - 1):
        value = build.apply("or", value, build.apply("ushr", value, 1 << power))
    return _count_ones(build, build.apply("xor", value, -1))


def _count_trailing_zeros(build: Folder, value: SSAValue, *_: SSAValue) -> SSAValue:
    return _count_ones(build, build.apply("and", build.apply("xor", value, -1), build.apply("sub", value, 1)))


def _swap_bytes(build: Folder, value: SSAValue) -> SSAValue:
    bits, result = width(dtype_of(value)), build.constant(0, dtype_of(value))
    for shift in range(0, bits, 8):
        byte = build.apply("and", build.apply("ushr", value, shift), 255)
        result = build.apply("or", result, build.apply("shl", byte, bits - 8 - shift))
    return result


def _is_in_class(build: Folder, value: SSAValue, classes: SSAValue) -> SSAValue:
    """`classes` has a bit each for two kinds of NaN, then -inf, -normal, -subnormal, -0, and the same upwards."""
    size, dtype = build.apply("abs", value), dtype_of(value)
    negative = build.apply("lt", build.cast(value, DType(f"i{width(dtype)}"), "bitcast"), 0)
    least_normal = 2.0 ** {16: -14, 32: -126, 64: -1022}[width(dtype)]
    place = build.constant(6, DType.I32)
    for primitive, edge in (("gt", 0.0), ("ge", least_normal), ("eq", float("inf"))):
        place = build.apply("add", place, build.cast(build.apply(primitive, size, edge), DType.I32, "ucast"))
    place = build.apply("select", negative, build.apply("sub", 11, place), place)
    place = build.apply("select", build.apply("ne", value, value), 1, place)
    return build.apply("ne", build.apply("and", build.apply("ushr", classes, place), 1), 0)


_SAME = "abs exp exp2 log log2 sqrt sin cos tanh atan erf floor ceil trunc pow umin umax minimum maximum"
_PRIMITIVES = {name: name for name in _SAME.split()}
_PRIMITIVES |= dict.fromkeys(("fabs", "labs", "llabs"), "abs") | {"fmod": "rem"}
_PRIMITIVES |= dict.fromkeys(("smin", "fmin", "minnum"), "min") | dict.fromkeys(("smax", "fmax", "maxnum"), "max")
_FORMULAS: dict[str, Callable[..., SSAValue]] = {
    "ctpop": _count_ones,
    "ctlz": _count_leading_zeros,
    "cttz": _count_trailing_zeros,
    "bswap": _swap_bytes,
    "is": _is_in_class,
}
_AS_IN_LIBDEVICE = (
    "tan asin acos atan2 sinh cosh asinh acosh atanh expm1 exp10 log1p log10 cbrt hypot fdim copysign powi "
    "round lround llround rint lrint llrint nearbyint"
)
_KNOWN = {*_PRIMITIVES, *_FORMULAS, *_AS_IN_LIBDEVICE.split(), "memcpy", "memmove", "memset", "expect"}
_INPUT_OUTPUT = re.compile(r".*(printf|scanf|stream).*|f?(put|get)(s|c|char)|f?(open|close|read|write|flush)|perror")
_ALLOCATION = re.compile(r"(m|c|re|aligned_)alloc|free|posix_memalign|_Z(n[wa]|d[la]).*")


def resolve(symbol: str, location: Location) -> str:
    """The name that `call` knows a function by, whatever its type."""
    stem = symbol.split(".")[1] if symbol.startswith("llvm.") else symbol
    for name in (stem, stem.removesuffix("f")):
        if name in _KNOWN and (name != "is" or "fpclass" in symbol):
            return name
    if symbol.startswith("llvm."):
        what = "a thread-local variable" if stem == "threadlocal" else f"the built-in `{stem}`"
        raise UnsupportedError(f"{what} cannot run on the accelerator", location, hint="move it out of the function")
    if _INPUT_OUTPUT.fullmatch(symbol):
        problem, hint = "does input or output", "leave the results in memory, and print them in the caller"
    elif _ALLOCATION.fullmatch(symbol):
        problem, hint = "manages the heap", "allocate in the caller and pass a pointer, or use a local array"
    else:
        problem, hint = "has no source here", "name the file that defines it, or call it outside the function"
    raise UnsupportedError(f"`{symbol}` {problem}, so it cannot run on the accelerator", location, hint=hint)


def not_inlined(module: Module, symbol: str, location: Location) -> UnsupportedError:
    name, (header, _) = module.source_name(symbol), module.functions[symbol]
    if "...)" in header:
        return UnsupportedError(f"`{name}` takes a variable number of arguments", location, hint="pass an array")
    return UnsupportedError(
        f"`{name}` is recursive, and the accelerator has no call stack",
        location,
        hint="write it as a loop, with an array for the stack if it needs one",
    )


def call(build: Folder, name: str, operands: Sequence[SSAValue], result: DType) -> SSAValue:
    if name in _PRIMITIVES:
        return build.apply(_PRIMITIVES[name], *operands[: 1 if name == "abs" else None])
    if name in _FORMULAS:
        return _FORMULAS[name](build, *operands)
    from tilewright.frontends.triton import libdevice  # Slow to import, and few kernels need it.

    return build.cast(libdevice.call(build, re.sub("^l+(?=r)", "", name), operands), result)
