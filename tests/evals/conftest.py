import pytest

from loop.cli.main import _ByStage
from tests.evals.workspace import Workspace, run_builtin_here, run_echo_here

_BUILD, _BUILT = _ByStage.get_command, {}


def _built_once(group, context, name):
    """Typer takes longer to build the eval commands than most take to run."""
    if name not in _BUILT:
        _BUILT[name] = _BUILD(group, context, name)
    return _BUILT[name]


@pytest.fixture
def empty(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_echo_here)
    monkeypatch.setattr("loop.cli.main._ByStage.get_command", _built_once)
    monkeypatch.setattr("os.fsync", lambda _: None)
    return Workspace(tmp_path, monkeypatch, capsys)


@pytest.fixture
def project(empty):
    return empty.fill()


@pytest.fixture
def in_process(empty, monkeypatch):
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_builtin_here)
