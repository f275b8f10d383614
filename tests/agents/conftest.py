import pytest

from tests.evals.workspace import run_builtin_here


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def builtin_in_process(monkeypatch):
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_builtin_here)
