import csv
import shutil
from functools import cache
from pathlib import Path

import pytest

import loop
from tests.fake_api import FakeApi
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows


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
