"""Run in the vendor's interpreter, on ttsim with fast dispatch: time each folder as `host.py --time` would.

Beside timing.json it leaves replayed.npz, with how often the kernel should have run and its result after that.
"""

import importlib.util
import os
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

del os.environ["TT_METAL_SLOW_DISPATCH_MODE"]
import ttnn


def time_folder(device, folder):
    spec = importlib.util.spec_from_file_location("host", folder / "host.py")
    host = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(host)
    with (
        patch.object(host, "run", wraps=host.run) as run,
        patch.object(ttnn, "execute_trace", wraps=ttnn.execute_trace) as replay,
    ):
        host.run_files(device, timing=True)
    direct, before = 2, np.load(folder / "inputs.npz")["c_ptr"]  # One for outputs.npz, and one to size the trace.
    after = host.download("c_ptr", run.call_args.kwargs["c_ptr"], before)
    np.savez(folder / "replayed.npz", launches=direct + (run.call_count - direct) * replay.call_count, c_ptr=after)


device = ttnn.open_device(device_id=0, trace_region_size=32 << 20)
for name in sys.argv[1:]:
    time_folder(device, Path(name))
ttnn.close_device(device)
