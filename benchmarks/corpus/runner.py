"""Runs one case, in a process of its own so that a crash or a hang costs only that case."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing
import signal
import sys
import tempfile
import time
import traceback
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
import triton.testing

import tilewright as tw
from benchmarks.corpus.cases import Case, Inputs, disagreement, outputs, tolerance
from benchmarks.corpus.saved import save_launch
from benchmarks.reference import SUSTAINED, reference_cycles
from tilewright.diagnostics import TilewrightError
from tilewright.ir.dialect import DotOp
from tilewright.ir.launch import Launch

_SUMMED = ("cycles", "bound_cycles", "reference_cycles")
_PATIENCE = 20
"""The limit is on CPU time, for the sake of busy computers. A case that only waits gets this many times as long."""


@dataclass(frozen=True)
class Outcome:
    verdict: str
    """right, timed, refused, wrong, crashed or timeout"""
    reason: str = ""
    launches: list[dict[str, Any]] = field(default_factory=list)
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class Runner:
    sources: Path
    inputs: Inputs
    simulation: Any
    """The open `tilewright.simulate` block."""
    save: Path | None
    limit_seconds: float
    compares: bool = True

    def run(self, case: Case) -> Outcome:
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=lambda: sender.send(self._quietly(case)))
        child.start()
        sender.close()
        try:
            if receiver.poll(_PATIENCE * self.limit_seconds):
                return receiver.recv()
            return Outcome("timeout", f"no answer in {_PATIENCE * self.limit_seconds:g} s")
        except EOFError:
            child.join()
            if child.exitcode == -signal.SIGPROF:
                return Outcome("timeout", cpu_seconds=self.limit_seconds)
            return Outcome("crashed", f"the process ended with status {child.exitcode}")
        finally:
            child.kill()
            child.join()

    def _quietly(self, case: Case) -> Outcome:
        signal.setitimer(signal.ITIMER_PROF, self.limit_seconds)
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            try:
                with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                    return self._judge(case)
            except TilewrightError as error:
                return Outcome("refused", str(error), cpu_seconds=time.process_time())
            except Exception:
                return Outcome("crashed", traceback.format_exc(-4), cpu_seconds=time.process_time())

    def _judge(self, case: Case) -> Outcome:
        module = self._load(case.module)
        torch.manual_seed(0)
        function, reference, *arguments = case.call(module, self.inputs)
        driver = triton.runtime.driver.active
        submit, launches, results = driver.submit, [], []

        def record(launch: Launch) -> None:
            if driver.diverted is None and all(launch.grid):
                if self.save:
                    save_launch(launch, self.save / case.name / f"{len(launches):02}-{launch.kernel.name}")
                launches.append(launch)
            earlier = len(self.simulation.launches)
            submit(launch)
            if parts := self.simulation.launches[earlier:]:
                results.append(self._figures(launch, [part.to_json() for part in parts]))

        with mock.patch.object(driver, "submit", record):
            actual = outputs(function, arguments, widen=False)
        if not launches:
            return Outcome("crashed", "the case launched no kernel")
        multiplies = any(
            isinstance(op, DotOp) and not op.exact.value.data for x in launches for op in x.kernel.op.walk()
        )
        if not self.compares:
            return Outcome("timed", "", results, time.process_time())
        allowed = tolerance([arguments, actual], multiplies=multiplies)
        fault = disagreement(actual, outputs(reference, arguments, widen=True), allowed)
        return Outcome("wrong" if fault else "right", fault or "", results, time.process_time())

    def _figures(self, launch: Launch, parts: list[dict[str, Any]]) -> dict[str, Any]:
        """A kernel that was cut to fit a core still counts as one launch."""
        for part in parts if getattr(self.simulation.machine, "name", "") in SUSTAINED else ():
            part["reference_cycles"] = reference_cycles(self.simulation.machine, part["work"])
        if len(parts) == 1:
            return parts[0]
        total = {key: sum(part[key] for part in parts) for key in _SUMMED if key in parts[0]}
        scalar = sum(part["cycles"] * part["scalar_share"] for part in parts) / total["cycles"]
        return {"kernel": launch.kernel.name, **total, "scalar_share": scalar, "parts": parts}

    def _load(self, name: str) -> Any:
        if not name.endswith(".py"):
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(f"corpus_{Path(name).stem}", self.sources / name)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # A tutorial checks its own results as it loads, so that needs values.
        valued = nullcontext() if self.compares else tw.simulate(self.simulation.machine or self.simulation.name)
        with mock.patch.object(triton.testing.Mark, "run"), valued:
            spec.loader.exec_module(module)
        return module
