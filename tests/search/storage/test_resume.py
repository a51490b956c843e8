import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import optuna
import pytest
from kill import kill_repeatedly
from sklearn.model_selection import KFold
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import (
    assert_mirrored,
    finish,
    loans,
    mlflow_client,
    quick,
    start_python,
    states,
    study_to_kill,
    wait_until,
)

from costopt import CostMatrix, MinRecall
from costopt.search.storage import workers as registry
from costopt.search.storage.store import Store, study_folder

X, y = loans()
JOURNAL = Path("mlruns/studies/s/journal.log")


def named(**options):
    return quick(**{"study_name": "s"} | options)


def points(search):
    return [(trial.params, trial.state, trial.value) for trial in search.study_.trials]


@pytest.fixture(scope="module")
def uninterrupted():
    return quick(n_trials=14).fit(X, y)


@pytest.fixture(scope="module")
def resumed_twice(tmp_path_factory):
    journal = tmp_path_factory.mktemp("resumed") / "journal.log"
    for n_trials in (2, 7, 14):
        search = named(n_trials=n_trials, storage=journal).fit(X, y)
    return search


def test_a_study_resumed_twice_is_the_uninterrupted_one(resumed_twice, uninterrupted):
    assert points(resumed_twice) == points(uninterrupted)
    assert resumed_twice.estimated_cost_ == uninterrupted.estimated_cost_


def test_a_study_that_has_had_its_trials_only_makes_its_model_again(resumed_twice, uninterrupted):
    again = named(n_trials=5, storage=resumed_twice.storage).fit(X, y)
    assert points(again) == points(uninterrupted)
    assert np.array_equal(again.predict_proba(X), uninterrupted.predict_proba(X))


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "metacost", "n_bags": 2},
        {"cv": KFold(3, shuffle=True)},
        {"preprocessor": StandardScaler(), "ignore": "region"},
    ],
)
@pytest.mark.parametrize("first_seed", [None, 5])
def test_a_study_keeps_its_seed_and_rebuilds_its_winner(options, first_seed):
    first = named(random_state=first_seed, **options).fit(X, y)
    second = named(random_state=None, **options).fit(X, y)
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))
    assert first.estimated_cost_ == second.estimated_cost_


def test_a_seeded_sampler_does_not_replay_its_points():
    for n_trials in (3, 6):
        search = named(n_trials=n_trials, sampler=optuna.samplers.TPESampler(seed=1)).fit(X, y)
    assert len(set(search.cv_results_["param_eta"])) == 6


@pytest.mark.parametrize(
    ("options", "data", "what"),
    [
        ({}, {"X": X.assign(debt=X.debt.mask(X.index == 7, 0))}, "changed: X"),
        ({}, {"y": y.to_numpy()[::-1]}, "changed: y"),
        ({}, {"sample_weight": X.amount}, "changed: sample_weight"),
        ({"costs": CostMatrix.binary("bad", fn=6, fp=1)}, {}, "changed: costs"),
        ({"cv": 4}, {}, r"cv \(was 3, now 4\)"),
        ({"random_state": 1}, {}, "random_state"),
        ({"search_space": {"max_depth": 2}}, {}, "search_space"),
        ({"constraints": [MinRecall("bad", 0.9)]}, {}, "constraints"),
        ({"strategy": "metacost"}, {}, "strategy"),
    ],
)
def test_a_change_is_refused_by_name(options, data, what):
    first = named(n_trials=1).fit(X, y)
    with pytest.raises(ValueError, match=what):
        named(**options).fit(**{"X": X, "y": y} | data)
    assert points(named(n_trials=1).fit(X, y)) == points(first)


def test_new_starts_afresh_deletes_nothing_and_is_then_the_one_resumed():
    old = named().fit(X, y)
    named(cv=2, if_exists="new", n_trials=1).fit(X, y)
    resumed = named(cv=2, n_trials=2).fit(X, y)
    assert (resumed.study_.study_name, len(states(resumed))) == ("s#2", 2)
    assert Store.open(JOURNAL).study("s").trials == old.study_.trials


def test_a_dead_trial_a_torn_line_and_leftover_locks_are_no_obstacle():
    first = named().fit(X, y)
    before = states(first)
    first.study_.set_user_attr("costopt:slot:0", {"id": "a" * 32, "beat": 1, "ticket": 1})
    first.study_.ask().set_user_attr("costopt:worker", "a" * 32)
    first.study_.ask()
    with JOURNAL.open("ab") as journal:
        journal.write(b'{"op_code":4,"worker_id":"torn')
    for leftover in ("journal.log.lock", "journal.log.guard", f"costopt-worker-{'a' * 32}.lock"):
        JOURNAL.with_name(leftover).touch()
    resumed = named(n_trials=4).fit(X, y)
    assert states(resumed)[:5] == before + ["failed"] * 2
    assert len(states(resumed)) == 6
    assert all(json.loads(line) for line in JOURNAL.read_bytes().splitlines())


def test_a_file_that_is_no_journal_is_left_alone():
    Path("data.db").write_bytes(b"SQLite format 3\0")
    with pytest.raises(ValueError, match="not an Optuna journal"):
        named(storage="data.db").fit(X, y)
    assert Path("data.db").read_bytes() == b"SQLite format 3\0"


def test_a_worker_on_another_machine_is_dead_once_its_heartbeat_stops(monkeypatch):
    monkeypatch.setattr(registry, "SILENCE_SECONDS", 0.3)
    study = optuna.create_study()
    remote = "b" * 32
    study.ask().set_user_attr("costopt:worker", remote)
    with registry.WorkerRegistry(study, None) as local:
        for beat in range(1, 5):
            time.sleep(0.15)
            study.set_user_attr("costopt:slot:1", {"id": remote, "beat": beat, "ticket": 0})
            assert local.fail_stale_trials() == []
        assert wait_until(local.fail_stale_trials) == [0]


@pytest.mark.slow
def test_two_processes_share_a_journal_without_burying_each_other():
    code = """
from support import *
print(quick(study_name="s", n_trials=40, random_state=None).fit(*loans(3000)).best_params_)"""
    first, second = (finish(process)[0] for process in [start_python(code), start_python(code)])
    trials = Store.open(JOURNAL).study("s").trials
    assert first == second
    assert 40 <= len(trials) <= 41
    assert {trial.state.name for trial in trials} == {"COMPLETE", "PRUNED"}
    assert len({str(trial.params) for trial in trials}) == len(trials)


@pytest.mark.slow
@pytest.mark.long
def test_kills_at_random_moments_lose_nothing(tmp_path):
    faults, _ = kill_repeatedly(str(tmp_path), 4, study_to_kill)
    assert dict(faults) == dict.fromkeys(["lost", "repeated", "miscounted", "left_running", "runs_missing_or_extra"], 0)


@pytest.mark.slow
def test_ctrl_c_keeps_the_trials_closes_the_runs_and_leaves_a_model():
    code = """
from support import *
skip_pictures()
signal.signal(signal.SIGINT, signal.default_int_handler)
search = quick(study_name="s", n_trials=10_000, tracking=True, n_jobs=2)
try:
    search.fit(*loans())
except KeyboardInterrupt:
    restored = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    print(len(search.predict(loans()[0])), search.run_id_, restored)"""
    process = start_python(code)
    wait_until(lambda: JOURNAL.exists() and JOURNAL.read_text().count("costopt:outcome") >= 3)
    process.send_signal(signal.SIGINT)
    out, err = finish(process)
    assert err == ""  # Creating MLflow's database is silent too.
    n_predicted, run_id, restored = out.split()
    parent = assert_mirrored(Store.open(JOURNAL).study("s"), mlflow_client())
    assert (n_predicted, restored, parent.info.run_id, parent.info.status) == ("600", "True", run_id, "KILLED")
    assert "estimated_cost" in parent.data.metrics


def test_a_study_of_a_newer_format_says_so():
    study = named(n_trials=1).fit(X, y).study_
    study.set_user_attr("costopt:spec", {"format_version": 99})
    with pytest.raises(ValueError, match="newer costopt"):
        named().fit(X, y)


@pytest.mark.parametrize("storage", [None, "sqlite:///study.db"])
def test_workers_that_have_left_add_no_attributes(storage):
    counts = [len(named(n_trials=n_trials, storage=storage).fit(X, y).study_.user_attrs) for n_trials in (1, 2, 3)]
    assert counts[0] == counts[1] == counts[2]


def test_workers_that_join_at_once_all_see_each_other():
    study = optuna.create_study()
    workers = [registry.WorkerRegistry(study, None) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads, ExitStack() as stack:
        list(threads.map(stack.enter_context, workers))
        assert all(worker.others() == {other.id for other in workers} - {worker.id} for worker in workers)
    assert not any(study.user_attrs.values())


def test_a_change_in_what_a_preprocessors_code_does_is_refused_and_a_rewrite_is_not():
    factors = {"income": 1.0}

    def fit(function, n_trials):
        return named(preprocessor=FunctionTransformer(function), ignore="region", n_trials=n_trials).fit(X, y)

    fit(lambda table: table * factors["income"], 1)
    assert len(states(fit(lambda rows: factors["income"] * rows, 2))) == 2
    for changed in (lambda table: table.clip(upper=9.5), lambda table: table[["debt"]]):
        with pytest.raises(ValueError, match="changed: preprocessor"):
            fit(changed, 3)
    factors["income"] = 1.01
    with pytest.raises(ValueError, match="changed: preprocessor"):
        fit(lambda table: table * factors["income"], 3)


@pytest.mark.parametrize(("line", "damage"), [(3, b'{"op_code":4,"wor'), (3, b"\xff\0\0"), (3, b"7"), (-2, b"{")])
def test_a_damaged_journal_names_its_line_and_is_left_alone(line, damage):
    named(n_trials=1).fit(X, y)
    lines = JOURNAL.read_bytes().split(b"\n")
    lines[line] = damage
    JOURNAL.write_bytes(b"\n".join(lines))
    with pytest.raises(ValueError, match=f"Line {line % len(lines) + 1} of the study's journal.*first"):
        named().fit(X, y)
    assert JOURNAL.read_bytes() == b"\n".join(lines)


def test_names_that_windows_keeps_for_devices_get_another_folder(tmp_path):
    names = [study_folder(tmp_path, name).name for name in ("aux", "AUX", "com1", "nul")]
    assert len(set(names)) == 4
    assert not {name.partition(".")[0] for name in names} & {"aux", "com1", "nul"}


def test_a_study_with_the_name_of_a_device_resumes():
    for n_trials in (1, 2):
        assert len(states(named(study_name="aux", n_trials=n_trials).fit(X, y))) == n_trials


def test_a_folder_that_has_the_name_of_a_device_already_is_still_found(tmp_path):
    (tmp_path / "studies" / "con").mkdir(parents=True)
    assert study_folder(tmp_path, "con").name == "con"
