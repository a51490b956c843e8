import os
import shutil

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Test processes share the cores.
for inherited in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_RUN_ID"):
    os.environ.pop(inherited, None)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from support import free_port, skip_pictures, tracking_server  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_pictures(monkeypatch):
    skip_pictures(monkeypatch.setattr)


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


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port = free_port()
    with tracking_server(tmp_path_factory.mktemp("server"), port) as process:
        process.uri = f"http://127.0.0.1:{port}"
        yield process
