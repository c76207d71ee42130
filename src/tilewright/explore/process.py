"""The process in which a worker's trials run.

Dask cannot stop a task, and a workload is a whole program that may hang or crash. So trials run in a process of their
own, which stays warm from one to the next and is killed, with its children, at the time limit. Requests and answers
are lines of JSON.
"""

from __future__ import annotations

import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from tilewright.explore.model import Model
from tilewright.explore.outcome import Outcome
from tilewright.explore.workloads import Bundle, Workload
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import Machine
from tilewright.machine.mesh import Mesh

_START_SECONDS = 300


class TrialProcess:
    """It works in its own copy of the bundle's files, under `scratch`."""

    def __init__(self, bundle: Bundle, scratch: str | None = None) -> None:
        self._bundle, self._root = bundle, tempfile.TemporaryDirectory(prefix="trials-", dir=scratch)
        root = Path(self._root.name).resolve()
        self._folder, self._log = bundle.unpack(root), root / "errors.log"
        self._process: subprocess.Popen[bytes] | None = None

    def evaluate(self, machine: Machine, seconds: float) -> Outcome:
        self._log.write_bytes(b"")
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            outcome = Outcome.model_validate_json(self._ask(machine.model_dump(mode="json"), seconds))
        except TimeoutError:
            self._stop()
            return Outcome(status="lost", reason=f"it ran past its limit of {seconds:g} s")
        except (EOFError, BrokenPipeError):
            outcome = Outcome(status="lost", reason=f"its process ended with status {self._stop()}")
        reason = outcome.reason
        if outcome.status in ("faulty", "lost") and (said := self._log.read_text(errors="replace").strip()):
            reason += f"; its last words were: {said.splitlines()[-1][:300]}"
        reason = reason.replace(f"{self._folder}/", "").replace(f"{self._folder.parent}/", "../")
        return outcome.model_copy(update={"reason": reason})

    def close(self) -> None:
        self._stop()
        self._root.cleanup()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tilewright.explore.process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
                start_new_session=True,
            )
        workloads, model = [each.model_dump() for each in self._bundle.workloads], self._bundle.model.model_dump()
        self._ask({"folder": str(self._folder), "workloads": workloads, "model": model}, _START_SECONDS)

    def _ask(self, request: object, seconds: float) -> bytes:
        process = self._process
        assert process and process.stdin and process.stdout
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
        if not select.select([process.stdout], [], [], seconds)[0]:
            raise TimeoutError
        if not (answer := process.stdout.readline()).endswith(b"\n"):
            raise EOFError
        return answer

    def _stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), process:
            pass
        return process.wait()


def _serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    for stream in (0, 1):  # The workloads get neither.
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    waiting = queue.SimpleQueue[bytes]()

    def listen() -> None:
        for line in requests:
            waiting.put(line)
        os.killpg(os.getpid(), signal.SIGKILL)  # The worker has gone, perhaps in mid-trial.

    threading.Thread(target=listen, daemon=True).start()
    from tilewright.explore.evaluate import evaluate

    setup = json.loads(waiting.get())
    folder, model = Path(setup["folder"]), Model.model_validate(setup["model"])
    workloads = [Workload.model_validate(each) for each in setup["workloads"]]
    os.environ.update({name: os.path.abspath(os.environ[name]) for name in {"TILEWRIGHT_CACHE"} & set(os.environ)})
    print("ready", file=answers)
    while True:
        data = json.loads(waiting.get())
        os.chdir(folder)
        try:
            outcome = evaluate((Fabric if "kind" in data else Mesh).model_validate(data), workloads, model, folder)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"Tilewright itself failed, at {Path(place.filename).name}:{place.lineno}, with {error!r:.300}"
            outcome = Outcome(status="lost", reason=reason)
        print(outcome.model_dump_json(), file=answers)


if __name__ == "__main__":
    _serve()
