"""Runs in the vendor's interpreter: `vendor_model.py FOLDER` uses a matmul's host.py as a model would."""

import sys

import numpy as np
import ttnn

sys.path.insert(0, sys.argv[1])
import host

device = ttnn.open_device(device_id=0)
arrays = dict(np.load(f"{sys.argv[1]}/inputs.npz"))
product = arrays["t0"] @ arrays["t1"]


def upload(array, dtype, **placement):
    return ttnn.to_device(ttnn.Tensor(array, dtype, layout=ttnn.TILE_LAYOUT), device, **placement)


def refusal(*tensors):
    try:
        host.run(*tensors)
    except host.LaunchError as error:
        return str(error)
    raise AssertionError("the launch was not refused")


weights = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
resident = upload(weights, ttnn.float32, memory_config=ttnn.L1_MEMORY_CONFIG)
a, negated, b = (upload(array, ttnn.bfloat16) for array in (arrays["t0"], -arrays["t0"], arrays["t1"]))
first, second = (upload(np.zeros_like(product), ttnn.float32) for _ in range(2))

host.run(a, b, first)
# A later call finds its descriptor built, and no call passes through the host.
hidden = {name: getattr(ttnn, name) for name in ("ProgramDescriptor", "to_device", "from_device")}
vars(ttnn).update(dict.fromkeys(hidden))
written = host.run(t2=second, t0=negated, t1=b)
vars(ttnn).update(hidden)

assert list(written) == ["t2"] and written["t2"] is second
np.testing.assert_allclose(ttnn.from_device(first).to_numpy(), product, atol=0.03)
np.testing.assert_allclose(ttnn.from_device(second).to_numpy(), -product, atol=0.03)
np.testing.assert_array_equal(ttnn.from_device(resident).to_numpy(), weights)

assert "pass each of the tensors" in refusal(a, b)
assert "`t1` has shape" in refusal(a, a, first)
assert "`t0` has type" in refusal(upload(arrays["t0"], ttnn.float32), b, first)
assert "`t0` has memory" in refusal(upload(arrays["t0"], ttnn.bfloat16, memory_config=ttnn.L1_MEMORY_CONFIG), b, first)
assert "`t0` must be a ttnn tensor on the device" in refusal(arrays["t0"], b, first)
ttnn.close_device(device)
print("the model ran")
