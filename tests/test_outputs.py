import errno
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from loop.errors import LoopError
from loop.outputs import (
    ANYTHING,
    OutputKind,
    check_output,
    draft_file,
    move_file,
    write_file,
    write_files,
)
from loop.text import markdown_table, text_table

SCORES = OutputKind("a file of scores", lambda content: "scores" in json.loads(content))


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


@pytest.mark.parametrize("held", ["", '{"scores": 1}', "new"])
def test_an_output_replaces_an_empty_file_its_own_kind_or_its_copy(tmp_path, held):
    (tmp_path / "out").write_text(held)
    write_file(tmp_path / "out", "new", replaces=SCORES)
    assert files_in(tmp_path) == {"out": "new"}


@pytest.mark.parametrize("kind", [None, SCORES])
@pytest.mark.parametrize("held", ['{"name": "app"}', "# Notes"])
def test_another_file_is_refused_before_the_work_and_after_it(tmp_path, kind, held):
    (path := tmp_path / "out").write_text(held)
    with pytest.raises(LoopError, match="already exists"):
        check_output(path, replaces=kind)
    with pytest.raises(LoopError, match="already exists"):
        write_file(path, "new", replaces=kind)
    assert files_in(tmp_path) == {"out": held}


def test_a_check_names_a_path_that_cannot_be_written_and_makes_nothing(tmp_path):
    check_output(tmp_path / "new" / "out")
    assert not [*tmp_path.iterdir()]
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "out", tmp_path / ("n" * 300)):
        with pytest.raises(LoopError, match=path.name):
            check_output(path, replaces=ANYTHING)


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with (
        pytest.raises(LoopError, match=r"cannot write .*out: No space"),
        draft_file(path, replaces=ANYTHING) as draft,
    ):
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert files_in(tmp_path) == {"out": "old"}


def test_links_and_permissions_survive(tmp_path):
    write_file(tmp_path / "real", "old", private=True)
    (tmp_path / "link").symlink_to("real")
    write_file(tmp_path / "link", "new", replaces=ANYTHING)
    assert (tmp_path / "real").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    check_output(pipe)
    write_file(pipe, "text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)


def test_a_file_behind_a_descriptor_keeps_what_is_written_before_and_after(tmp_path):
    with (tmp_path / "job.log").open("wb", buffering=0) as log:
        log.write(b"before ")
        write_file(Path(f"/dev/fd/{log.fileno()}"), "report")
        log.write(b" after")
    assert files_in(tmp_path) == {"job.log": "before report after"}


def test_a_set_is_refused_whole_and_can_be_completed(tmp_path):
    files = {"a": "1", "in/b": "2", "z": "3"}
    (tmp_path / "z").write_text("mine")
    with pytest.raises(LoopError, match="z already exists"):
        write_files(tmp_path, files)
    assert files_in(tmp_path) == {"z": "mine"}
    (tmp_path / "z").write_text("3")
    write_files(tmp_path, files)
    assert files_in(tmp_path) == files
    write_files(tmp_path / "new" / "folder", files)
    assert files_in(tmp_path / "new" / "folder") == files


def test_a_draft_moves_to_another_file_system(tmp_path, monkeypatch):
    (draft := tmp_path / "draft").write_text("text")
    replace = Path.replace

    def across_devices(source, target):
        if source == draft:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", across_devices)
    move_file(draft, tmp_path / "site" / "page")
    assert files_in(tmp_path / "site") == {"page": "text"}


def test_git_ignores_what_a_kill_leaves_and_the_next_write_removes_it(tmp_path):
    program = (
        "import os, pathlib, loop.outputs\n"
        "with loop.outputs.draft_file(pathlib.Path('out')) as draft:\n"
        "    draft.write_text('a row'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path)
    assert "a row" in files_in(tmp_path).values()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""
    write_file(tmp_path / "other", "text")
    assert {path.name for path in tmp_path.iterdir()} == {".git", "other"}


def test_a_table_lines_up_wide_characters_and_short_rows():
    rows = [["label", "rows"], ["請求", "7"], ["a\nb\x1b"]]
    assert text_table(rows, right=[1]) == ["label  rows", "請求      7", "a b\ufffd"]


def test_a_markdown_table_keeps_text_as_text():
    rows = [["case", "n"], ["<b>|`x`", "1"]]
    assert markdown_table(rows, right=[1]) == [
        "| case | n |",
        "| --- | ---: |",
        "| `` <b>\\|`x` `` | 1 |",
    ]
