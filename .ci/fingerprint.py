"""Prints what Triton does for a GPU, which Tilewright must not change. `--simulate` first runs it on ours."""

import hashlib
import sys
import tempfile

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def kernel(x_ptr):
    """Sorting and flipping are among what a simulation replaces."""
    places = x_ptr + tl.arange(0, 64)
    tl.store(places, tl.flip(tl.sort(tl.exp(tl.load(places))), 0))


if "--simulate" in sys.argv:
    import tilewright as tw

    with tw.simulate("reference"):
        kernel[(1,)](np.ones(64, np.float32))

with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
    source = triton.compiler.ASTSource(kernel, {"x_ptr": "*fp32"})
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    print(hashlib.sha256(compiled.asm["ptx"].encode()).hexdigest())
try:
    print(triton.runtime.driver.active.get_current_target())
except RuntimeError as error:
    print(error)
