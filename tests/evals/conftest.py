import pytest

from tests.evals.workspace import Workspace


@pytest.fixture
def empty(tmp_path, monkeypatch, capsys):
    return Workspace(tmp_path, monkeypatch, capsys)


@pytest.fixture
def project(empty):
    return empty.fill()
