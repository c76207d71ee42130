"""Writes a random kernel, and its arguments, from a seed.

Rounding must not steer a kernel, or two right answers could be far apart. So conditions and integers come only from
integers and from floats as they were loaded, and every float stays within a few units of zero.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

OUTPUTS = ("floats", "integers", "sums", "counts")

_PROLOGUE = """import triton
import triton.language as tl


@triton.jit
def times(a, b):
    return a * b


@triton.jit
def kernel(x, y, z, w, floats, integers, sums, counts, M, N, x_row, x_column, BM: tl.constexpr, BN: tl.constexpr):
    {program_ids}
    r = (pm * BM + tl.arange(0, BM))[:, None]
    c = (pn * BN + tl.arange(0, BN))[None, :]
    inside = (r < M) & (c < N)
    a = tl.load(x + r * x_row + c * x_column, inside, 0.5).to(tl.float32)
    b = tl.load(y + r * N + c, inside, -1.0)
    n = tl.load(z + r * N + c, inside, 3)
"""
_PROGRAM_IDS = (
    "pm, pn = tl.program_id(0), tl.program_id(1)",
    "pn, pm = tl.program_id(0), tl.program_id(1)",
    "pm, pn = tl.program_id(0) // tl.cdiv(N, BN), tl.program_id(0) % tl.cdiv(N, BN)",
)
# F is a float tile, I an integer tile, C a condition, S a small scalar, A an axis and K a small positive number.
_FORMS = {
    "F": (
        *("(F + F) * 0.5", "F - F * 0.25", "F * tl.sigmoid(F)", "F / (1 + tl.abs(F))", "-F", "tl.fma(F, 0.5, F) * 0.5"),
        *("tl.maximum(F, F)", "tl.minimum(F, 0.K)", "tl.clamp(F, -0.5, 1.0)", "tl.where(C, F, F)"),
        *("tl.exp(-tl.abs(F))", "tl.log(1 + tl.abs(F))", "tl.sqrt(1 + tl.abs(F))", "tl.rsqrt(2 + tl.abs(F))"),
        *("tl.sin(F)", "tl.cos(F)", "tl.erf(F)", "tl.exp2(tl.minimum(F, 1.0))", "(I % K).to(tl.float32) * 0.25"),
        *("F - tl.max(F, A, keep_dims=True) * 0.5", "F * 0.5 + tl.sum(F, 1)[:, None] / BN", "F + tl.min(F) * 0.25"),
        *("tl.cumsum(F, A) / (BM + BN)", "tl.cumsum(F, A, reverse=True) / (BM + BN)", "F + S * 0.125"),
        "tl.dot(F, tl.load(w + tl.arange(0, BN)[:, None] * BN + tl.arange(0, BN)[None, :])) / BN",
        'tl.dot(tl.dot(F, tl.trans(F), input_precision="ieee") / BN, F, input_precision="ieee") / (4 * BM)',
        "tl.load(y + tl.abs(I % 1000) % (M * N), C, 0.25)",
        "tl.load(y + (r + S) % M * N + c % N)",
        "tl.load(y + r * N + c - K, inside & (c >= 8), 0.0)",
        "F * tl.load(y + c, c < N, 1.0) * 0.5",
        "tl.reshape(tl.trans(F), [BM, BN])",
        "tl.split(tl.join(F, F))[A]",
    ),
    "I": (
        *("I + I", "I - r", "I * K + c", "I * I", "I // K", "I % K", "I & I", "I | K", "I ^ I", "I << K", "I >> K"),
        *("tl.maximum(I, I)", "tl.where(C, I, I)", "C.to(tl.int32) + I", "I.to(tl.int8).to(tl.int32)", "I + S"),
        *("(I.to(tl.uint32) // K).to(tl.int32)", "(I.to(tl.int64) * 100003 >> 7).to(tl.int32)", "(b * 8).to(tl.int32)"),
        *("I + tl.sum(I, A, keep_dims=True)", "I + tl.argmax(I % 1000, 1)[:, None]", "tl.cumsum(I, A)"),
        "tl.load(z + r % M * N + tl.abs(I % 1000) % N)",
    ),
    "C": ("I < I", "I % K == 0", "a > b", "r >= c", "inside", "(I > 0) & (b < 0.K)", "(r + c) % K != 1", "~(I <= c)"),
    "S": ("pm", "pn", "(pm + pn) % K", "K", "tl.abs(tl.load(z + pm % M)) % 4"),
}
# Statements that reach the compiler's special cases. They have their own random stream.
_IDIOMS = (
    "f = f + tl.load(y + r * N + S % N, r < M, 0.5) * 0.25",
    "f = f * tl.reduce(1 + tl.clamp(f, -1.0, 1.0) / 64, A, times, keep_dims=True) * 0.5",
    "i = i + (c.to(tl.int64) - K < tl.load(z + r % M * N).to(tl.int64) << K * 4 + 4).to(tl.int32)",
    "i = i + (tl.sum(C.to(tl.int64) * K - c, A, keep_dims=True) * 3).to(tl.int32)",
    "f = tl.where(c + pm >= K, tl.load(y + r * N + c, inside & (c + pm >= K), 0.5) * 0.5, f)",
    "for once in range(pm, 256, 256): f = f * 0.5 + tl.load(y + r * N + c, inside & (r >= once), 0.0)",
    "if tl.load(z + pm % M).to(tl.int64) << 33 > K: f = -f",
    "f = f + tl.load(y + r * N + c, inside & (r * 0 + pm == 0) & (c * 0 + pn != 0), 0.25) * 0.5",
)


@dataclass(frozen=True)
class Sample:
    source: str
    grid: tuple[int, ...]
    arguments: dict[str, np.ndarray | int]


def generate(seed: int) -> Sample:
    choose, data = random.Random(seed), np.random.default_rng(seed)
    block_m, block_n = choose.choice([16, 32, 64]), choose.choice([16, 32, 64])
    m, n = (choose.choice([block * choose.randint(1, 3), choose.randint(2, 3 * block)]) for block in (block_m, block_n))
    rows, columns, order = -(-m // block_m), -(-n // block_n), choose.randrange(3)
    x = data.uniform(-2, 2, (m, 2 * n)).astype(choose.choice([np.float32, np.float16]))
    x = choose.choice([x[:, :n].copy(), np.asfortranarray(x[:, :n]), x[:, :n], x[:, ::2]])
    arguments = {
        "x": x,
        "y": data.uniform(-2, 2, (m, n)).astype(np.float32),
        "z": data.integers(-50, 50, (m, n), np.int32),
        "w": data.uniform(-1, 1, (block_n, block_n)).astype(np.float32),
        "floats": np.full((m, n), 7, np.float32),
        "integers": np.full((m, n), 7, np.int32),
        "sums": np.zeros(m, np.float32),
        "counts": np.zeros(16, np.int32),
        "M": m,
        "N": n,
        "x_row": x.strides[0] // x.itemsize,
        "x_column": x.strides[1] // x.itemsize,
        "BM": block_m,
        "BN": block_n,
    }
    source = _PROLOGUE.format(program_ids=_PROGRAM_IDS[order]) + _Writer(choose).body(random.Random(f"idioms {seed}"))
    return Sample(source, [(rows, columns), (columns, rows), (rows * columns,)][order], arguments)


class _Writer:
    def __init__(self, choose: random.Random) -> None:
        self.choose, self.depth = choose, 1
        self.lines: list[str] = []
        self.names = {"F": ["a", "b"], "I": ["n"]}

    def body(self, idioms: random.Random) -> str:
        self._write("f, i = F, I")
        self.names = {"F": ["a", "b", "f", "f"], "I": ["n", "i", "i"]}
        self._statements(self.choose.randint(1, 4))
        usual, self.choose = self.choose, idioms
        for form in idioms.sample(_IDIOMS, idioms.choice([0, 0, 1, 2])):
            self._write(form)
        self.choose = usual
        if self.choose.random() < 0.15:
            with self._block("if S == 1:"):
                self._write("return")
        self._write(f"tl.store(floats + r * N + c, f, {self.choose.choice(['inside', 'inside', 'inside & C'])})")
        if self.choose.random() < 0.5:
            self._write("tl.store(integers + r * N + c, i, inside)")
        if self.choose.random() < 0.15:
            self._write("tl.atomic_add(sums + r, tl.sum(f, 1, keep_dims=True) / N, r < M)")
        if self.choose.random() < 0.15:
            self._write(f"tl.atomic_{self.choose.choice(['add', 'max', 'or', 'xor'])}(counts + (i & 15), n, C)")
        return "".join(self.lines)

    def _statements(self, count: int) -> None:
        for _ in range(count):
            counter = f"k{len(self.lines)}"
            match self.choose.randrange(9) if self.depth < 3 else 8:
                case 0:
                    with self._block(
                        f"for {counter} in range({self.choose.choice(['3', 'S', 'S, 5, 2', '3, S, -1'])}):"
                    ):
                        self._write(
                            f"f = f * 0.5 + tl.load(y + (r + {counter}) * N + c, inside & (r + {counter} < M), 0.0)"
                        )
                        self._statements(1)
                case 1:
                    with self._block("if S > 1:"):
                        self._statements(1)
                    with self._block("else:"):
                        self._statements(1)
                case 2:
                    self._write(f"{counter} = pm * 0 + S")
                    with self._block(f"while {counter} > 0:"):
                        self._statements(1)
                        self._write(f"{counter} = {counter} // 2")
                case _:
                    self._write(self.choose.choice(["f = (f + F) * 0.5", "f = F", "i = i + I"]))

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._write(head)
        self.depth += 1
        yield
        self.depth -= 1

    def _write(self, form: str) -> None:
        self.lines.append("    " * self.depth + self._expand(form, 2) + "\n")

    def _expand(self, form: str, depth: int) -> str:
        def fill(hole: re.Match[str]) -> str:
            kind = hole[0]
            if kind in "AK":
                return str(self.choose.randint(0, 1) if kind == "A" else self.choose.randint(2, 7))
            if kind in self.names and (depth <= 0 or self.choose.random() < 0.25):
                return self.choose.choice(self.names[kind])
            return f"({self._expand(self.choose.choice(_FORMS[kind]), depth - 1)})"

        return re.sub(r"\b[FICSAK]\b", fill, form)
