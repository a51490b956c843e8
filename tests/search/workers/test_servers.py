"""A real MLflow server, real databases and a real Dask cluster, all on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_mirrored,
    finish,
    free_port,
    graded,
    is_listening,
    loans,
    mlflow_client,
    quick,
    start_python,
    states,
    wait_until,
)

import costopt
from costopt.search.storage.store import Store

X, y = loans()
distributed = pytest.importorskip("distributed")
pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]


@pytest.fixture
def postgres():
    initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not initdb_paths and shutil.which("initdb"):
        initdb_paths = [shutil.which("initdb")]
    if not initdb_paths:
        pytest.skip("PostgreSQL is not installed, so workers on a shared database are not tested")
    tools = Path(initdb_paths[-1]).resolve().parent
    port = free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(tool, *arguments):
            subprocess.run(
                [tools / tool, "-D", f"{folder}/data", *arguments],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run("initdb", "-U", "costopt", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-F -h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield f"postgresql+psycopg://costopt@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def mysql():
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if server is None:
        pytest.skip("MariaDB is not installed, so MySQL as the storage is not tested")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        shared = ["--no-defaults", f"--datadir={folder}/data", *(["--user=root"] if os.geteuid() == 0 else [])]
        shared += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        subprocess.run(["mariadb-install-db", *shared], check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--skip-grant-tables"]
        process = subprocess.Popen([server, *shared, *address, "--character-set-server=utf8mb4"])
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            yield f"mysql+pymysql://root@127.0.0.1:{port}/test"
        finally:
            process.kill()
            process.wait()


def test_mysql_holds_long_predictions_and_keeps_names_apart_by_case(mysql):
    rows, grades = graded(10_000, labels=list("abcd"))
    costs = costopt.CostMatrix(1 - np.eye(4), rows="true", classes=list("abcd"))
    for n_trials in (1, 2):
        stored = quick(costs, study_name="loans", storage=mysql, n_trials=n_trials).fit(rows, grades)
        other = quick(study_name="Loans", storage=mysql, n_trials=n_trials + 1).fit(X, y)
        assert (len(states(stored)), len(states(other))) == (n_trials, n_trials + 1)
    assert stored.estimated_cost_ == quick(costs, n_trials=2).fit(rows, grades).estimated_cost_
    assert len(states(quick(study_name="Loans", storage=mysql, if_exists="new", n_trials=1).fit(X, y))) == 1


WORKER = """
from support import *
from costopt.search.storage import workers as registry
from costopt.tracking import publisher as background
registry.BEAT_SECONDS, registry.SILENCE_SECONDS, background.REQUEST_SECONDS = 0.5, 8, 60
skip_pictures()
import optuna
class Pruner(optuna.pruners.NopPruner):
    def prune(self, study, trial):
        Path(f"../{Path.cwd().name}.started").touch()
        wait_until(lambda: len(list(Path("..").glob("*.started"))) == 3)
        time.sleep(1000 * (Path.cwd().name == "victim"))
        return False
shared = {"study_name": "shared", "storage": sys.argv[1], "tracking": sys.argv[2]}
search = quick(n_trials=14, random_state=None, pruner=Pruner(), **shared)
X, y = loans()
print(search.fit(X, y).run_id_, search.model_uri_, search.estimated_cost_, search.predict_proba(X).sum(axis=0))
"""


def test_workers_on_postgres_share_one_study_and_notice_a_death(postgres, server):
    workers = {}
    for name in ("one", "two", "victim"):
        # With its own folder and TMPDIR, each is as if on its own machine.
        Path(name).mkdir()
        workers[name] = start_python(WORKER, postgres, server.uri, cwd=name, env={"TMPDIR": str(Path(name).resolve())})
    try:
        wait_until(
            lambda: (
                len(list(Path().glob("*.started"))) == 3
                or any(worker.poll() is not None for worker in workers.values())
            )
        )
        workers["victim"].kill()
        first_output, _ = finish(workers["one"])
        second_output, _ = finish(workers["two"])
    finally:
        for worker in workers.values():
            worker.kill()
    study = Store.open(postgres).study("shared")
    complete = [trial for trial in study.trials if trial.state.name == "COMPLETE"]
    assert first_output == second_output
    assert "None" not in first_output
    assert 14 <= len(complete) <= 15
    assert len(study.trials) == len(complete) + 1
    assert len({trial.user_attrs["costopt:worker"] for trial in complete}) == 2
    assert len({str(trial.params) for trial in complete}) == len(complete)
    assert assert_mirrored(study, mlflow_client(server.uri)).info.run_id == first_output.split()[0]


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as local,
        distributed.Client(local) as client,
    ):
        yield client


def same_study(search, other):
    return [(t.params, t.state, t.value) for t in search.study_.trials] == [
        (t.params, t.state, t.value) for t in other.study_.trials
    ]


def test_dask_gives_the_study_of_one_machine_with_pruning_and_tracking(cluster):
    def held(dask_worker):
        (plugin,) = [installed for name, installed in dask_worker.plugins.items() if name.startswith("costopt-")]
        return id(plugin), [
            id(binned) for fold in plugin.trainer._made.values() for binned in fold.cache.get("matrices", {}).values()
        ]

    class Watcher(costopt.FoldPruner):
        def prune(self, study, trial):
            seen.append(cluster.run(held))
            return super().prune(study, trial)

    seen = []
    search = quick(client=cluster.scheduler.address, n_trials=14, tracking=True, pruner=Watcher()).fit(X, y)
    local = quick(n_jobs=2, n_trials=14, pruner=costopt.FoldPruner()).fit(X, y)
    assert same_study(search, local)
    assert "pruned" in states(search)
    assert np.array_equal(search.predict_proba(X), local.predict_proba(X))
    assert_mirrored(search.study_, mlflow_client())
    for worker, (plugin, matrices) in seen[-1].items():
        assert all(earlier[worker][0] == plugin and set(earlier[worker][1]) <= set(matrices) for earlier in seen)
    assert not any(cluster.run(lambda dask_worker: any("costopt" in name for name in dask_worker.plugins)).values())


def test_a_lost_dask_workers_trial_runs_again(cluster):
    class Killer(costopt.FoldPruner):
        def prune(self, study, trial):
            if pids:
                os.kill(pids.pop(), signal.SIGKILL)
            return super().prune(study, trial)

    pids = list(cluster.run(os.getpid).values())[:1]
    search = quick(client=cluster, n_trials=10, pruner=Killer()).fit(X, y)
    assert not pids
    assert same_study(search, quick(n_jobs=2, n_trials=10, pruner=costopt.FoldPruner()).fit(X, y))


@pytest.mark.filterwarnings("ignore:Trial")
def test_a_fold_that_raises_a_timeout_error_fails_its_trial(monkeypatch):
    def time_out(*_):
        raise TimeoutError("from the fold")

    monkeypatch.setattr("costopt.learners.trainer.Trainer.fit", time_out)
    with (
        distributed.Client(
            processes=False,
            n_workers=1,
            threads_per_worker=1,
            dashboard_address=None,
            host="127.0.0.1",
            protocol="tcp://",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as client,
        pytest.raises(TimeoutError, match="from the fold"),
    ):
        quick(client=client).fit(X, y)
