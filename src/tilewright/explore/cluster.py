"""Trials on a Dask cluster: one that starts here, on loopback, or the user's own."""

from __future__ import annotations

import logging
import os
import threading
import uuid
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin, get_worker, wait
from distributed.comm import CommClosedError

from tilewright.diagnostics import InputError
from tilewright.explore.outcome import Outcome
from tilewright.explore.process import TrialProcess
from tilewright.explore.workloads import Bundle
from tilewright.machine.files import Machine

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 20
_WORKER_SECONDS = 120


class _Trials(WorkerPlugin):  # type: ignore[misc]
    """The scheduler gives this to every worker, now or later. Each thread of a worker keeps one process."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def setup(self, worker: Any) -> None:
        vars(worker).setdefault("tilewright_processes", {})[id(self)] = {}

    def teardown(self, worker: Any) -> None:
        for process in worker.tilewright_processes.pop(id(self), {}).values():
            process.close()


def _trial(study: str, machine: Machine, seconds: float) -> Outcome:
    worker, thread = get_worker(), threading.get_ident()
    plugin = worker.plugins[study]
    processes: dict[int, TrialProcess] = worker.tilewright_processes[id(plugin)]
    if thread not in processes:
        processes[thread] = TrialProcess(plugin.bundle, worker.local_directory)
    return processes[thread].evaluate(machine, seconds)


class Cluster:
    """Dask runs a dead worker's trial again elsewhere, and gives up on one that keeps killing workers."""

    def __init__(self, client: Client, name: str) -> None:
        self.client, self._name = client, name

    def slots(self) -> int:
        """How many trials can run at once."""
        if not (threads := sum(self.client.nthreads().values())):
            try:
                self.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            except TimeoutError:
                message = f"the scheduler has had no worker for {_WORKER_SECONDS} s"
                raise InputError(message, hint="start some with `dask worker ADDRESS`, and run this again") from None
        return max(int(threads), 1)

    def submit(self, machine: Machine, seconds: float) -> Future:
        return self.client.submit(_trial, self._name, machine, seconds, pure=False)

    def finished(self, futures: Collection[Future]) -> list[tuple[Future, Outcome]]:
        """Waits a second at most."""
        with suppress(TimeoutError, CancelledError):
            wait(list(futures), timeout=1, return_when="FIRST_COMPLETED")
        outcomes = []
        for future in (each for each in futures if each.done()):
            try:
                outcomes.append((future, future.result(timeout=_CONNECT_SECONDS)))
            except KilledWorker:
                outcomes.append((future, Outcome(status="lost", reason="every worker that took it died")))
            except TimeoutError:
                continue  # Its worker died with the answer, and another is at work on it.
            except CancelledError:
                raise ConnectionError from None
        return outcomes


@contextmanager
def open_cluster(bundle: Bundle, folder: Path, scheduler: str | None, workers: int) -> Iterator[Cluster]:
    """A run is known by its results folder, so that resuming ends whatever a killed run left on the workers."""
    with ExitStack() as stack:
        # The workers only wait for their trials' processes, so threads will do for them.
        address = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=False,
                protocol="tcp://",
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            hint = "give the address that `dask scheduler` prints, or leave out `--scheduler`"
            raise InputError(f"cannot reach a scheduler at `{scheduler}`", notes=[str(error)], hint=hint) from None
        name = f"tilewright-{uuid.uuid5(uuid.NAMESPACE_URL, os.uname().nodename + folder.resolve().as_uri())}"
        try:
            client.register_plugin(_Trials(bundle), name=name)
            try:
                yield Cluster(client, name)
            finally:
                if client.status == "running":
                    client.unregister_worker_plugin(name)
        except ImportError as error:
            hint = "install the same version of `tilewright[explore]` on the scheduler and every worker"
            raise InputError(f"the cluster lacks `{error.name}`", hint=hint) from None
        except (ConnectionError, CommClosedError):
            raise InputError("the scheduler has gone", hint="run this again to resume the study") from None
