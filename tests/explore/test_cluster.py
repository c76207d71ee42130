"""Real schedulers, workers and kills. Everything listens on loopback."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import optuna
import psutil
import pytest
from distributed import LocalCluster

import tilewright as tw
from tilewright.cli import app
from tilewright.explore.cluster import open_cluster
from tilewright.explore.process import TrialProcess
from tilewright.explore.study import read_study

# A workload that stalls once for each file named `stall` that it finds, and leaves its process's number in that file.
WORKLOAD = """
import os, runpy, time
try:
    os.rename("{folder}/stall", "{folder}/taken")
except FileNotFoundError:
    runpy.run_path("matmul.py", run_name="__main__")
else:
    with open("{folder}/taken", "w") as file:
        print(os.getpid(), file=file)
    os.rename("{folder}/taken", "{folder}/stalled")
    time.sleep(600)
"""


@pytest.fixture
def stalling(write_study, tmp_path):
    path = write_study()
    (original,) = (line for line in path.read_text().splitlines() if line.startswith("file"))
    (tmp_path / "matmul.py").write_text(open(original.split('"')[1]).read())  # noqa: SIM115
    (tmp_path / "work.py").write_text(WORKLOAD.format(folder=tmp_path))
    return write_study((original, 'file = "work.py"\ndata = ["matmul.py"]'), ("trials = 4", "trials = 8"))


def until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def stalled_trial(folder):
    until((folder / "stalled").exists)
    process = psutil.Process(int((folder / "stalled").read_text()))
    (folder / "stalled").unlink()
    return process


def test_a_study_survives_a_dead_worker_and_then_its_own_death(stalling, tmp_path, capfd):
    def trials():
        return optuna.load_study(study_name="study", storage=f"sqlite:///{tmp_path}/study.results/study.db").trials

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster:
        arguments = ["explore", str(stalling), "--scheduler", cluster.scheduler_address]
        with subprocess.Popen([sys.executable, "-m", "tilewright", *arguments], stderr=subprocess.PIPE) as first:
            try:
                assert any(line.startswith(b"1 trials") for line in first.stderr)
                (tmp_path / "stall").touch()
                stalled = stalled_trial(tmp_path)
                assert stalled.ppid() in {nanny.pid for nanny in cluster.workers.values()}
                (tmp_path / "stall").touch()
                stalled.parent().kill()
                until(lambda: has_gone(stalled))
                orphan = stalled_trial(tmp_path)
            finally:
                first.kill()
        before = trials()
        assert any(trial.state.name == "RUNNING" for trial in before)
        app(arguments, standalone_mode=False)
        until(lambda: has_gone(orphan))
    after = trials()
    assert [trial.state.name for trial in after] == ["COMPLETE"] * 8
    assert all(trial == after[trial.number] for trial in before if trial.state.is_finished())
    assert len({tuple(trial.params.values()) for trial in after}) == 8

    best = next(csv.DictReader((tmp_path / "study.results/front.csv").open()))
    assert best["design"] in capfd.readouterr().out
    machine = tmp_path / f"study.results/machines/{best['design']}.toml"
    plan = ["plan", tmp_path / "matmul.py", "--machine", machine, "--json", tmp_path / "run.json"]
    app([*map(str, plan), "--", "--size", "64", "64", "64"], standalone_mode=False)
    assert json.loads((tmp_path / "run.json").read_text())["cycles"] == float(best["cycles"])


def test_a_trial_past_its_limit_is_killed_and_the_next_gets_a_new_process(stalling, tmp_path):
    (tmp_path / "work.py").write_text(
        WORKLOAD.format(folder=tmp_path).replace('runpy.run_path("matmul.py", run_name="__main__")', "1 / 0")
    )
    study = read_study(stalling)
    process = TrialProcess(study.bundle, tmp_path)
    try:
        faulty = process.evaluate(study.space.base, 600)
        (tmp_path / "stall").touch()
        late = process.evaluate(study.space.base, 1)
        assert not psutil.pid_exists(int((tmp_path / "stalled").read_text()))
        assert process.evaluate(study.space.base, 600) == faulty
    finally:
        process.close()
    assert (faulty.status, late.status) == ("faulty", "lost")
    assert "ZeroDivisionError" in faulty.reason and "limit of 1 s" in late.reason


def test_the_local_cluster_listens_only_on_loopback(write_study, tmp_path):
    def listening():
        return {each.laddr for each in psutil.Process(os.getpid()).net_connections() if each.status == "LISTEN"}

    before = listening()
    with open_cluster(read_study(write_study()).bundle, tmp_path, None, 2) as cluster:
        assert cluster.slots() == 2
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}


def test_a_faulty_study_starts_nothing(write_study, tmp_path):
    with pytest.raises(tw.TilewrightError, match=r"`space\.grid\.7`"):
        app(["explore", str(write_study(("grid.0", "grid.7")))], standalone_mode=False)
    assert not (tmp_path / "study.results").exists()
