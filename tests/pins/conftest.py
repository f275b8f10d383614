import pytest

from tests.pins.repository import Repository


@pytest.fixture(autouse=True)
def application(monkeypatch, tmp_path):
    """An empty folder to work in, an empty home, and registries that lead nowhere."""
    for name in ("home", "application"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "application")
    for registry in ("GITHUB", "NPM", "PYPI"):
        monkeypatch.setenv(f"LOOP_{registry}_URL", "http://127.0.0.1:9")
    monkeypatch.delenv("GH_TOKEN", raising=False)
    monkeypatch.setenv("GITHUB_TOKEN", "made-up-token")
    return tmp_path / "application"


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "prompts")
