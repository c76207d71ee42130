import csv
from contextlib import nullcontext
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import tilewright as tw
from tilewright.explore.evaluate import evaluate
from tilewright.explore.outcome import Outcome
from tilewright.explore.records import open_records
from tilewright.explore.results import write_results
from tilewright.explore.study import read_study

GRID = "grid.0 = { min = 1, max = 4 }"


@pytest.mark.parametrize(
    ("old", "new", "words", "line"),
    [
        ('"wormhole"', '"wormhol"', "`base`: unknown machine", 2),
        ("trials = 4", "trials = 0", "`budget.trials` cannot be 0", 5),
        ("[budget]", 'objectives = ["area"]\n[budget]', "`objectives[0]` cannot be 'area'", 4),
        ("[budget]", "constraints.watts = {}\n[budget]", "a constraint needs", 4),
        ("[budget]", "model.gate_pss = 3\n[budget]", "unknown key `model.gate_pss`", 4),
        (GRID, "l1.usable = [1, 2]", "`space.l1.usable`: the base machine has no field", 8),
        (GRID, "grid.0 = { min = 4, max = 1 }", "`space.grid.0`: the range is empty", 8),
        (GRID, "grid.0 = { min = 1, max = 9 }", "`space.grid.0` cannot be 9", 8),
        (GRID, "grid.0 = { min = 5, max = 7, powers_of_two = true }", "`space.grid.0`: `powers_of_two`", 8),
        (GRID, "grid.0 = 3", "`space.grid.0`: this is not a range", 8),
        (GRID, 'noc.hop_cycles = [1, "two"]', "`space.noc.hop_cycles` cannot be two", 8),
        (GRID, f'{GRID}\n"grid.0" = [1]', "has a range already", 9),
        ("matmul.py", "missing.py", "`workloads[0].file`: there is no file", 12),
        ("arguments =", 'function = "f"\narguments =', "`workloads[0]`: `--function` does not apply", 12),
    ],
)
def test_a_faulty_study_is_refused_by_field(write_study, old, new, words, line):
    with pytest.raises(tw.TilewrightError) as refusal:
        read_study(write_study((old, new)))
    assert words in refusal.value.message and refusal.value.location.line == line and refusal.value.hint


def test_ranges_become_machines(write_study):
    ranges = (
        "l1.usable_bytes = { min = 100000, max = 600000, powers_of_two = true }\nmatrix.fidelity = ['lofi', 'hifi2']"
    )
    space = read_study(write_study((GRID, ranges))).space
    settings = {"l1.usable_bytes": 262144, "matrix.fidelity": "hifi2", "dram.datasheet_gb_per_s": 144}
    machine = space.machine(space.settings(space.params(settings)))
    assert space.size == 3 * 2 * 2
    assert (machine.l1.usable_bytes, machine.matrix.fidelity, machine.dram.sustained_gb_per_s) == (
        262144,
        "hifi2",
        133.5,
    )


def test_the_bundle_takes_what_a_workload_names_and_nothing_else(tmp_path):
    files = {
        "studies/s.toml": 'format = 1\nbase = "fusion"\nbudget.trials = 1\nspace.rows = [2]\n'
        'workloads = [{ file = "../k/a.c", includes = ["../inc"] }, { file = "b.py" }]',
        "k/a.c": '#include "a.h"\n#include <stdio.h>',
        "k/a.h": "#include <deep.h>",
        "inc/deep.h": "",
        "studies/b.py": "import os\nfrom helper import x",
        "studies/helper.py": "",
        "studies/private.txt": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    bundle = read_study(tmp_path / "studies/s.toml").bundle
    assert set(bundle.files) == {"../k/a.c", "../k/a.h", "../inc/deep.h", "b.py", "helper.py"}
    folder = bundle.unpack(tmp_path / "copy")
    assert (folder / "../k/a.h").resolve().is_relative_to(tmp_path / "copy") and (folder / "../inc/deep.h").exists()


def test_a_design_is_simulated_priced_and_revised(write_study, tmp_path):
    (tmp_path / "mine.py").write_text("def revise(machine, launches, figures): return {'watts': machine.cores}")
    study = read_study(write_study(("[budget]", 'model = { script = "mine.py", core_mm2 = 3 }\n[budget]')))
    machines = [study.space.machine(each) for each in ({"grid.0": 1}, {"grid.0": 2}, {"l1.usable_bytes": 1024})]
    one, two, tiny = (evaluate(each, study.bundle.workloads, study.bundle.model, tmp_path) for each in machines)
    core = 3 + 16 / 16 + 0.002 + 1.5 * 1393312 / 2**20 + 0.004 * 2 * 30.2  # As docs/explore.md gives it.
    assert two.figures["area_mm2"] - one.figures["area_mm2"] == pytest.approx(8 * core)
    assert (one.figures["watts"], two.figures["watts"]) == (8, 16) and one.figures["cycles"] > 2000
    assert tiny.status == "unmapped" and "matmul.py" in tiny.reason


def record(records, area, seconds):
    trial = records.stored.ask(records.study.space.distributions)
    figures = {"area_mm2": area, "seconds": seconds, "clock_ghz": 1.0}
    records.tell(trial, Outcome(status="mapped", figures=figures))


def test_results_hold_the_feasible_front_and_keep_names_as_text(write_study, tmp_path):
    name = r"$\oops$ <b>&"
    study = read_study(write_study(("[budget]", "constraints.area_mm2.max = 9\n[budget]"), name=f"{name}.toml"))
    with open_records(study, out := tmp_path / "what? 100%") as records:
        for figures in ((2, 4), (4, 2), (5, 5), (10, 1)):
            record(records, *figures)
        records.tell(records.stored.ask(study.space.distributions), Outcome(status="unmapped", reason="=1+1"))
        write_results(records, out)
        assert records.hypervolume == pytest.approx(0.25)  # Of the box up to twice (2, 4).
        assert [trial.number for trial in records.stored.best_trials] == [0, 1]
        (out / "machines/trial-0.toml").write_text("# edited")
        record(records, 1, 1)
        write_results(records, out)
    assert (out / "study.db").exists()
    assert sorted(path.name for path in out.glob("machines/*.toml")) == ["trial-0.toml", "trial-5.toml"]
    assert list(csv.DictReader((out / "trials.csv").open()))[4]["reason"] == "'=1+1"
    assert name in "".join(ElementTree.parse(out / "front.svg").getroot().itertext())


def test_a_study_resumes_only_as_it_was_and_only_once_at_a_time(write_study, tmp_path):
    with open_records(study := read_study(write_study()), tmp_path) as records:
        record(records, 1, 1)
        with pytest.raises(tw.TilewrightError, match="another run"), open_records(study, tmp_path):
            pass
    with open_records(read_study(write_study(("[space]", "[space]  # a comment"))), tmp_path) as records:
        assert len(records.designs) == 1
    changed = read_study(write_study(("max = 4", "max = 5")))
    with pytest.raises(tw.TilewrightError, match="`space` has changed"), open_records(changed, tmp_path):
        pass


def test_a_new_study_in_an_old_folder_replaces_its_machines(write_study, tmp_path):
    for columns in (2, 3):
        (tmp_path / "study.db").unlink(missing_ok=True)
        with open_records(read_study(write_study((GRID, f"grid.0 = [{columns}]"))), tmp_path) as records:
            record(records, 1, 1)
            write_results(records, tmp_path)
        assert tw.load_machine(tmp_path / "machines/trial-0.toml").grid[0] == columns


@pytest.mark.parametrize("base", ["wormhole", "mine.toml"])
def test_a_study_outlives_a_change_to_its_preset_but_not_to_its_own_base(write_study, tmp_path, base):
    (tmp_path / "mine.toml").write_text('format = 1\nbase = "wormhole"')
    with open_records(study := read_study(write_study(("wormhole", base))), tmp_path) as records:
        record(records, 1, 1)
    later = replace(study, space=replace(study.space, base=study.space.base.changed({"launch_cycles": 9})))
    refusal = nullcontext() if base == "wormhole" else pytest.raises(tw.TilewrightError, match="base machine has")
    with refusal, open_records(later, tmp_path) as records:
        assert len(records.designs) == 1


def test_the_dashboard_shows_a_study(write_study, tmp_path):
    dashboard = pytest.importorskip("optuna_dashboard")
    with open_records(study := read_study(write_study()), tmp_path) as records:
        record(records, 1, 1)
        records.tell(records.stored.ask(study.space.distributions), Outcome(status="unmapped"))
    request, statuses = {"REQUEST_METHOD": "GET", "PATH_INFO": "/api/studies/1"}, []
    page = dashboard.wsgi(f"sqlite:///{tmp_path}/study.db")(request, lambda status, *_: statuses.append(status))
    assert statuses == ["200 OK"] and b"area_mm2" in b"".join(page)
