import pytest

from loop.errors import LoopError
from loop.guard.evals.builtin.main import run
from loop.guard.evals.inputs.request import REQUEST_FILE
from loop.guard.evals.running.process import AdapterCrashed
from tests.evals.workspace import Workspace


@pytest.fixture
def empty(tmp_path, monkeypatch, capsys):
    return Workspace(tmp_path, monkeypatch, capsys)


@pytest.fixture
def project(empty):
    return empty.fill()


@pytest.fixture
def in_process(monkeypatch):
    """Runs the builtin adapter in this process, which has already imported the SDKs."""

    def run_here(adapter, folder, cwd, seconds, callbacks):
        try:
            run(folder / REQUEST_FILE, folder, 8, "--keep-requests" in adapter.command)
        except LoopError as error:
            raise AdapterCrashed(str(error)) from None

    monkeypatch.setattr("loop.guard.evals.running.runner.run_adapter", run_here)
