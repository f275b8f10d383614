import csv
import os
import shutil
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import loop
from tests.fake_api import FakeApi
from tests.forking import ForkServer
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows

ROOT = Path(__file__).parent.parent
# Nothing listens on the discard port, so a test that forgets its own server reaches nobody.
NOWHERE = "http://127.0.0.1:9"
# The data is no part of a checkout and CI does not install it, so CI allows this one skip.
NO_PUBLIC_DATA = "the public data sets are not in ../shared/data"

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def made_up_credentials(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for provider in ("ANTHROPIC", "OPENAI", "SYSTEMONE"):
            patch.setenv(f"{provider}_API_KEY", "made-up-key-0123456789")
            patch.setenv(f"{provider}_BASE_URL", NOWHERE)
        for name in ("ANTHROPIC_AUTH_TOKEN", "LOOP_DATA_DIR", "LOOP_PRICES"):
            patch.delenv(name, raising=False)
        patch.setenv("LOOP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(NO_PUBLIC_DATA)
    return folder


@pytest.fixture(scope="session")
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("Chromium is not on PATH, and CHROMIUM is not set")
    return path


@pytest.fixture
def api(monkeypatch):
    """A loopback provider that both SDKs are pointed at. Waits between retries are short."""
    monkeypatch.setattr("loop.models.live._backoff", lambda _: 0.01)
    with FakeApi() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def tickets(tmp_path):
    return make_task(tmp_path / "tickets")


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "tickets", test=ticket_rows(48, "h"))


@pytest.fixture
def better(tmp_path):
    (path := tmp_path / "better.md").write_text(PROMPT_WITH_EVERY_CUE)
    return path


@pytest.fixture(scope="session")
def finished_runs(tmp_path_factory):
    """Made once. Each test gets a copy, and a reply cache of its own."""
    folder = tmp_path_factory.mktemp("runs")
    task = make_task(folder / "tickets", test=ticket_rows(48, "h"))

    @cache
    def run(model, name):
        with FakeApi() as server, pytest.MonkeyPatch.context() as patch:
            for variable, value in server.environment.items():
                patch.setenv(variable, value)
            patch.setenv("LOOP_CACHE_DIR", str(folder / "cache"))
            return loop.run(task, model=model, out=folder / name, max_iterations=2), server.calls

    return run


@pytest.fixture
def run_log(task, finished_runs, tmp_path):
    return Path(shutil.copy(finished_runs("local:words", "run.jsonl")[0], tmp_path))


@pytest.fixture
def paid_log(task, finished_runs, api, tmp_path):
    log, api.run_calls = finished_runs("anthropic", "paid.jsonl")
    return Path(shutil.copy(log, tmp_path))


@pytest.fixture
def read_csv():
    def read(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture
def cli(tmp_path, fork_server):
    """Runs `loop` as a user would, in the test's own folder."""

    def run(*arguments, cwd=tmp_path, **environment):
        return fork_server.run("loop", arguments, cwd, environment)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and NO_PUBLIC_DATA not in report.longrepr[2]:
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI. {report.longrepr[2]}"
    return report
