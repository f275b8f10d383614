import pytest

from tests.evals.workspace import Workspace, run_builtin_here


@pytest.fixture
def empty(tmp_path, monkeypatch, capsys):
    return Workspace(tmp_path, monkeypatch, capsys)


@pytest.fixture
def project(empty):
    return empty.fill()


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr("loop.guard.evals.running.runner.run_adapter", run_builtin_here)
