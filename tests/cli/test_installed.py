"""The package as users get it: built, installed elsewhere, and run in an empty folder."""

import os
import shutil
import subprocess
import sys

import pytest


def call(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(request, tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "public", "runs", "tests")
    return shutil.copytree(request.config.rootpath, tmp_path / "source", True, ignored)


def wheel_from_sdist(source):
    call(sys.executable, "-m", "build", "--no-isolation", source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "A copy"]):
        call(*git, *command)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel_from_sdist, git_url])
def test_an_installed_copy_runs_and_builds_its_site(source, tmp_path, package):
    target, empty = tmp_path / "installed", tmp_path / "empty"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", target, package(source))
    shutil.rmtree(source)
    empty.mkdir()
    elsewhere = {"cwd": empty, "env": os.environ | {"PYTHONPATH": str(target)}}
    where = "import loop, site_builder; print(loop.__file__, site_builder.__file__)"
    assert call(sys.executable, "-c", where, **elsewhere).count(str(target)) == 2
    quickly = ["--model", "local:words", "--max-iterations", 1, "--candidates", 1]
    call(target / "bin" / "loop", "run", *quickly, **elsewhere)
    call(target / "bin" / "loop-site", "build", **elsewhere)
    assert "defense-news" in (empty / "public/projects/loop-replay.html").read_text(
        encoding="utf-8"
    )
