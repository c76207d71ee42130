"""Write random C loops, free of undefined behaviour, and compare a machine's results with gcc's."""

import argparse
import random
import sys
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.gcc import on_device, with_gcc
from tilewright.diagnostics import TilewrightError
from tilewright.frontends.c import Source
from tilewright.ir.launch import Device
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

LENGTH = 64
_WORDS = ("int", "unsigned")
_INTEGERS = (*_WORDS, "signed char", "unsigned char", "short", "unsigned short", "long", "unsigned long")
_ARRAYS, _VARIABLES = "abc", "stu"
_BOUND = 9
"""No counter exceeds this, so that `3 * i + 2 * j + 8` is a valid index."""


def random_program(seed: int, *, words_only: bool = False, statements: int = 10) -> str:
    """A program around a function called `loops`. With `words_only`, it has only 32-bit words and no division."""
    return _Writer(random.Random(seed), words_only, statements).program()


@dataclass
class _Writer:
    random: random.Random
    words_only: bool
    budget: int
    counters: list[str] = field(default_factory=list)
    names: int = 0
    labels: list[str] = field(default_factory=list)
    """Those that lie ahead, and that a `goto` may reach without entering a loop."""

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def integer_type(self) -> str:
        return self.pick(*_WORDS) if self.words_only else self.pick(*_WORDS, *_INTEGERS)

    def index(self, depth: int) -> str:
        if self.counters and self.random.random() < 0.7:
            first, second = self.pick(*self.counters), self.pick(*self.counters)
            return self.pick(first, f"{first} + 1", f"3 * {first} + 2 * {second} + 8", f"40 - {first}", f"n + {first}")
        return f"({self.value(depth - 1)}) & 31"

    def place(self, depth: int) -> str:
        kind = self.random.random()
        if kind < 0.35:
            return self.pick(*_VARIABLES)
        if kind < 0.85:
            return f"{self.pick(*_ARRAYS)}[{self.index(depth)}]"
        return self.pick(f"r[{self.index(depth)}].{self.pick('x', 'y')}", f"table[{self.index(depth)}]", "total")

    def condition(self, depth: int) -> str:
        if depth > 0 and self.random.random() < 0.3:
            return (
                f"({self.condition(depth - 1)} {self.pick('&&', '||')} {self.pick('', '!')}{self.condition(depth - 1)})"
            )
        if self.random.random() < 0.3:
            return f"(({self.value(depth - 1)}) & {self.pick(1, 2, 5)})"
        return f"({self.value(depth - 1)} {self.pick('<', '<=', '>', '>=', '==', '!=')} {self.value(depth - 1)})"

    def value(self, depth: int) -> str:
        if depth <= 0 or self.random.random() < 0.2:
            leaves = [*_VARIABLES, "n", str(self.random.randint(-9, 40)), *self.counters]
            return self.place(0) if depth >= 0 and self.random.random() < 0.6 else self.pick(*leaves)
        left, right = self.value(depth - 1), self.value(depth - 1)
        unsigned = "unsigned" if self.words_only else self.pick("unsigned", "unsigned", "unsigned long")
        forms = [
            *[f"({self.integer_type()})(({unsigned}){left} {operator} ({unsigned}){right})" for operator in "++-*"],
            f"({left} {self.pick('&', '|', '^')} {right})",
            self.pick(f"({left} >> ({right} & 7))", f"(({unsigned}){left} << ({right} & 7))"),
            f"({self.condition(depth - 1)} ? {left} : {right})",
            self.pick(f"clamp({left}, {right})", f"(~{left})", f"(!{left})"),
        ]
        if not self.words_only:
            forms.append(f"({left} {self.pick('/', '%')} (({right} & 7) + 2))")
        return self.pick(*forms)

    def block(self, in_loop: bool) -> str:
        label = self.fresh("skip") if self.random.random() < 0.15 else None
        self.labels += [label] if label else []
        text = "".join(self.statement(in_loop) for _ in range(self.random.randint(1, 3)))
        return f"{{\n{text}{f'{self.labels.pop()}:;' if label else ''}}}\n"

    def statement(self, in_loop: bool) -> str:
        self.budget -= 1
        kind = self.random.random() if self.budget > 0 else 1
        if kind < 0.2 and len(self.counters) < 3:
            return self.loop()
        if kind < 0.38:
            return f"if {self.condition(2)} {self.block(in_loop)}" + self.pick("", f"else {self.block(in_loop)}")
        if kind < 0.44:
            cases = (
                f"{case}: {self.block(in_loop)}{self.pick('', 'break;', 'break;')}"
                for case in ("case 0", "case 1: case 3", "default")
            )
            return f"switch ({self.value(1)} & 3) {{\n{''.join(cases)}}}\n"
        if kind < 0.54:
            jumps = [f"return {self.value(1)}", *(f"goto {label}" for label in self.labels)]
            return f"if {self.condition(1)} {self.pick(*jumps, *['break', 'continue'] * 2 * in_loop)};\n"
        if not self.words_only and self.random.random() < 0.15:
            place = f"f[{self.index(1)}]"
            return (
                f"{place} = {place} * 0.75{self.pick('', 'f')} {self.pick('+', '-')} (short){self.value(1)} / 3.0f;\n"
            )
        return f"{self.place(1)} {self.pick('=', '=', '^=')} {self.value(2)};\n"

    def loop(self) -> str:
        i, p = self.fresh("i"), self.fresh("p")
        array = self.pick(*_ARRAYS)
        bounds = ["n", "n", str(self.random.randint(0, _BOUND)), f"({self.value(0)} & 7)", *self.counters]
        low, high = self.pick("0", "0", "1", *bounds), self.pick(*bounds)
        kind = self.pick("int", "int", self.integer_type())
        entry = self.fresh("inside")
        self.counters.append(i)
        body = self.block(in_loop=True)
        test = self.condition(1)
        self.counters.pop()
        return self.pick(
            *[f"for ({kind} {i} = {low}; {i} {self.pick('<', '<=')} {high}; {i}++) {body}"] * 4,
            f"for ({kind} {i} = {low}; {i} < {high}; {i} += {self.pick(2, 3, '(n & 1) + 1')}) {body}",
            f"for ({kind} {i} = {high}; {i} > {low}; {i}--) {body}",
            f"for (int {i} = {high}; {i} >= (int){low}; {i} -= {self.pick(1, 2)}) {body}",
            f"for ({kind} {i} = 0; {i} != n; {i}++) {body}",
            f"for ({kind} {i} = 0; {i} < {high} && {self.pick(test, f'{i} < n', f'{i} <= -1u')}; {i}++) {body}",
            f"{{ {kind} {i} = {high}; while ({i}--) {body} s ^= {i}; }}\n",
            f"{{ {kind} {i} = {low}; do {body} while (++{i} < {high}); t ^= {i}; }}\n",
            f"{{ int {i} = 0; if (n & 2) goto {entry};"
            f" for (; {i} < {high}; {i}++) {{ u ^= {i}; {entry}: {body} }} }}\n",
            f"{{ int {i} = 0; for (__typeof__({array}) {p} = {array} + {low}; {p} < {array} + {high}; {p}++, {i}++)"
            f" {{ *{p} ^= {i}; {body} }} u ^= {i}; }}\n",
            f"{{ __typeof__({array}) {p} = {array}; for (int {i} = {low}; {i} < {high}; {i}++)"
            f" {{ *{p} ^= s; {p} += {self.pick(1, 2, 3)}; {body} }} t ^= {p} - {array}; }}\n",
        )

    def program(self) -> str:
        first, second, x, y = (self.integer_type() for _ in range(4))
        real = "int" if self.words_only else self.pick("float", "double")
        variables = "".join(f"{self.integer_type()} {name} = {self.random.randint(0, 9)};\n" for name in _VARIABLES)
        body = self.loop() + (self.statement(in_loop=False) if self.budget > 0 else "")
        calls = [
            f"loops({self.random.randint(low, _BOUND)}, a, {self.pick('b', 'b', 'b + 3', 'a', 'a + 1')}, c, r, f)"
            for low in (5, 0)
        ]
        return f"""#include <stdio.h>
struct record {{ {x} x; {y} y; }};
int table[{LENGTH}];
unsigned total;
static int clamp(int x, int most) {{ if (x < 0) return 0; return x > most ? most : x; }}

int loops(int n, {first} *a, {first} *b, {second} *c, struct record *r, {real} *f) {{
{variables}{body}return s ^ t ^ u;
}}

int main(void) {{
    {first} a[{LENGTH + 4}], b[{LENGTH + 4}];
    static {second} c[{LENGTH}];
    struct record r[{LENGTH}];
    {real} f[{LENGTH}];
    unsigned state = {self.random.getrandbits(31)};
#define NEXT ((int)(state = state * 1664525 + 1013904223) >> {self.pick(8, 24, 27, 28)})
    for (int i = 0; i < {LENGTH + 4}; i++) a[i] = NEXT, b[i] = NEXT;
    for (int i = 0; i < {LENGTH}; i++) c[i] = NEXT, r[i].x = NEXT, r[i].y = NEXT, f[i] = NEXT, table[i] = NEXT;
    printf("%d\\n", {calls[0]});
    printf("%d\\n", {calls[1]});
    for (int i = 0; i < {LENGTH}; i++)
        printf("%ld %ld %ld %ld %ld %d %a\\n",
               (long)a[i], (long)b[i], (long)c[i], (long)r[i].x, (long)r[i].y, table[i], (double)f[i]);
    printf("%u\\n", total);
}}
"""


def agrees(text: str, device: Device) -> bool:
    """Whether a program from `random_program` prints what gcc's build of it does."""
    with tempfile.TemporaryDirectory() as folder:
        source = Source([Path(folder, "loops.c")], "loops")
        source.files[0].write_text(text)
        expected = with_gcc(source)
        return expected.status == 0 and on_device(source, device) == expected


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.random_c", description=__doc__)
    parser.add_argument("--machine", default="reference")
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--statements", type=int, default=10, help="about how many the function has")
    parser.add_argument("--words-only", action="store_true", help="only 32-bit integers, and no division")
    parser.add_argument("--show", action="store_true", help="print the first program, and run nothing")
    options = parser.parse_args()
    outcomes: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + options.count):
        text = random_program(seed, words_only=options.words_only, statements=options.statements)
        if options.show:
            print(text)
            return
        try:
            outcome, reason = "agree" if agrees(text, Run(Settings(options.machine))) else "differ", "wrong results"
        except TilewrightError as error:
            outcome, reason = "are refused", error.message
        except Exception:
            outcome, reason = "crash the compiler", traceback.format_exc(limit=-2)
        outcomes[outcome] += 1
        if outcome != "agree":
            print(f"seed {seed}: {reason}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    sys.exit(outcomes["agree"] < options.count)


if __name__ == "__main__":
    main()
