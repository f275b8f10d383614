import csv

import pytest

import loop
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "tickets", test=ticket_rows(48, "h"))


@pytest.fixture
def better(tmp_path):
    (path := tmp_path / "better.md").write_text(PROMPT_WITH_EVERY_CUE)
    return path


@pytest.fixture
def run_log(task, tmp_path):
    return loop.run(task, model="local:words", out=tmp_path / "run.jsonl", max_iterations=2)


@pytest.fixture
def paid_log(task, api, tmp_path):
    log = loop.run(task, model="anthropic", out=tmp_path / "paid.jsonl", max_iterations=2)
    api.run_calls, api.calls = api.calls, []
    return log


@pytest.fixture
def read_csv():
    def read(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read
