import signal

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw
from tilewright.watchdog import Trip, Watchdog


@triton.jit
def diverging(x_ptr, n):
    places = x_ptr + tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(places)
    while tl.max(x) > 0:  # diverging
        x = x | n
    tl.store(places, x)


@triton.jit
def spinning(x_ptr, n):
    while tl.atomic_cas(x_ptr, 0, n) == 1:  # spinning
        pass


@triton.jit
def long_by_data(x_ptr, n):
    places = x_ptr + 32 + tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(places)
    for trip in range(tl.load(x_ptr) * n):  # long_by_data
        x = x * 3 + trip
    tl.store(places, x)


@triton.jit(do_not_specialize=["n"])
def long_by_argument(x_ptr, n):
    places = x_ptr + tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(places)
    for trip in range(n):  # long_by_argument
        x = x * 3 + trip
    tl.store(places, x)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_PATIENCE", "0.05")


@pytest.mark.parametrize("machine", ["reference", "wormhole", "fusion-fp"])
@pytest.mark.parametrize("kernel", [diverging, spinning, long_by_data, long_by_argument], ids=lambda k: k.__name__)
def test_the_loop_is_named_and_nothing_changes(machine, kernel):
    x = np.ones(32 * 65, np.int32)
    with pytest.raises(tw.TilewrightError, match=r"has not ended|hours or more") as caught, tw.simulate(machine):
        kernel[(64,)](x, 10**9)
    assert caught.value.location.source.endswith(f"# {kernel.__name__}")
    assert "TILEWRIGHT_PATIENCE=" in caught.value.hint and (x == 1).all()


@pytest.mark.parametrize(
    "loop",
    [
        "while (1) ;",
        "while (a[0] >= 0) for (int i = 1; i < n; i++) a[i] += i;",
        "for (long i = 0; i < 1L << 50; i++) a[i & 63] ^= 1;",
        "for (unsigned char c = 0; c <= 255; c++) a[c]++;",
        "for (unsigned i = 8; i != 1; i -= 2) a[i & 63]++;",
    ],
)
def test_c_loops(tilewright, tmp_path, loop):
    pytest.importorskip("ziglang", reason="needs the cgra extra")
    (file := tmp_path / "f.c").write_text(
        f"void f(int n, int *a) {{\n{loop}\n}}\nint a[256]; int main() {{ f(256, a); }}"
    )
    status, _, err = tilewright("run", file, "--function", "f")
    assert (status, "f.c:2: error: " in err, "TILEWRIGHT_PATIENCE" in err) == (2, True, True), err


def test_an_interrupt_reaches_a_cgra(monkeypatch):
    with tw.simulate("fusion-fp"):
        long_by_argument[(1,)](x := np.ones(32, np.int32), 2)
        monkeypatch.setenv("TILEWRIGHT_PATIENCE", "inf")
        usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                long_by_argument[(1,)](x, 2**31 - 1)
        finally:
            signal.signal(signal.SIGALRM, usual)


@pytest.mark.parametrize(
    ("nest", "stopped_at"),
    [
        (lambda second: [("while", 1000 * second, None)], 10),
        (lambda second: [("while", second, None)], 30),
        (lambda second: [("for", 0, 10**6), ("while", second, None)], 30),
        (lambda second: [("for", second, 5000)], 10),
        (lambda second: [("for", second, 3000)], None),
        (lambda second: [("for", second // 9, 300), ("while", 1000 * (second % 9), None)], None),
    ],
)
def test_only_one_run_of_a_while_or_an_hour_of_work_is_too_long(monkeypatch, nest, stopped_at):
    monkeypatch.delenv("TILEWRIGHT_PATIENCE")
    second = 0
    watchdog = Watchdog(lambda: second)
    try:
        for second in range(1, 2000):
            watchdog.look([[Trip(loop, None, done, total) for loop, done, total in nest(second)]])
    except tw.TilewrightError:
        assert second == stopped_at
    else:
        assert stopped_at is None


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_bad_patience_is_refused(monkeypatch, text):
    monkeypatch.setenv("TILEWRIGHT_PATIENCE", text)
    with pytest.raises(tw.TilewrightError, match="TILEWRIGHT_PATIENCE cannot be"):
        Watchdog()
