import pytest


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"
