import os
import shutil
import sqlite3
import sys
import threading
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Test processes share the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for inherited in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_RUN_ID"):
    os.environ.pop(inherited, None)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from sqlalchemy import Engine, event  # noqa: E402
from support import free_port, mlflow_client, skip_pictures, tracking_server  # noqa: E402

pytest.register_assert_rewrite("laws.laws")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Also run the tests that CI has no time for.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    # Files with many slow tests go first, so that neither worker is left alone with one at the end.
    n_slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -n_slow[item.path])


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """MLflow takes a second to create a database, so the tests copy this one."""
    path = tmp_path_factory.mktemp("store") / "empty.db"
    mlflow_client(f"sqlite:///{path}").search_experiments()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM experiments")  # MLflow adds its default one again, with the copy's own path.
    return path


@pytest.fixture(scope="session", autouse=True)
def copied_stores(request):
    """In a run that has tests of MLflow, each new mlflow.db is a copy. Child processes still create their own."""
    if "mlflow" not in sys.modules:
        return
    empty = request.getfixturevalue("empty_store")
    lock = threading.Lock()

    @event.listens_for(Engine, "do_connect")
    def copy_if_new(dialect, record, arguments, options):
        if dialect.name != "sqlite":
            return
        path = Path(arguments[0])
        with lock:
            if path.name == "mlflow.db" and not path.exists():
                shutil.copy(empty, path)


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    """For a study that several tests share: `with new_folder() as patch` works in an empty folder, without pictures.

    Whatever else is patched through `patch` is undone at the end of the block too.
    """

    @contextmanager
    def working_in_new_folder():
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("shared"))
            skip_pictures(patch.setattr)
            yield patch

    return working_in_new_folder


@pytest.fixture
def no_pictures(monkeypatch):
    skip_pictures(monkeypatch.setattr)


@pytest.fixture
def no_plots(monkeypatch, no_pictures):
    """For tests of a report's words, which need not even build its figures."""
    names = "confusion cost_curve recall_precision cost_sensitivity calibration bands segments history"
    names += " parameter_importance"
    monkeypatch.setattr("costopt.reporting.report.draw_all", lambda *_: dict.fromkeys(names.split(), b""))


@pytest.fixture
def page(chromium):
    with chromium.new_page() as opened:
        yield opened


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not installed, so pages are not checked in a browser")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*quiet, offline])
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def server(tmp_path_factory, empty_store):
    """MLflow's tracking server, on loopback."""
    folder = tmp_path_factory.mktemp("server")
    port = free_port()
    shutil.copy(empty_store, folder / "server.db")
    with tracking_server(folder, port) as process:
        process.uri = f"http://127.0.0.1:{port}"
        yield process
