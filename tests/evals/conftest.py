import pytest

from tests.evals.workspace import Workspace, run_builtin_here, run_echo_here


@pytest.fixture
def empty(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_echo_here)
    monkeypatch.setattr("os.fsync", lambda _: None)
    return Workspace(tmp_path, monkeypatch, capsys)


@pytest.fixture
def project(empty):
    return empty.fill()


@pytest.fixture
def in_process(empty, monkeypatch):
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_builtin_here)
