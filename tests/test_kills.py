"""Each writing command is killed at seeded points, and nothing is lost, truncated or leaked.

A forked child exits hard at its Nth file operation. `KILL_POINTS=1000` tries every point.
"""

import csv
import gc
import importlib
import json
import os
import pkgutil
import random
import shlex
import shutil
import sys
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

import loop
import loop.cli
import site_builder
from loop.outputs import DRAFT_PREFIX
from loop.request_log import store
from loop.runlog.reader import read_any_log
from tests.evals.workspace import Workspace
from tests.tickets import PROMPT, PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

POINTS = int(os.environ.get("KILL_POINTS", 2))
KILLED = 137
CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link", "os.truncate"}
PROGRAMS = {"loop": "loop.cli.main", "loop-site": "site_builder.cli"}
FREE = "--model local:words --target 2"


@dataclass
class Command:
    line: str
    before: str | None = None
    """Sets up what the command works on."""
    after_a_kill: str | None = None
    """What a user gives where the command itself is refused, because it had already begun."""
    undo: str | None = None


RUN = f"loop run task {FREE} --max-iterations 1 --out runs/new.jsonl"
WAIT = f"loop run task {FREE} --max-iterations 1 --proposer agent --out runs/new.jsonl"
RESUME = "loop resume runs/new.jsonl"
DRAW = "loop settle runs/done.jsonl --pile pile.csv --rows 12 --out sheet.csv"
EVAL = "loop eval s --adapter echo --output-dir promptops/runs/one"
INSTALL, UNINSTALL = "loop agent install --hooks", "loop agent uninstall"
COMMANDS = {
    "init": Command("loop init task/train.csv --text text --label topic --out new"),
    "run": Command(RUN, after_a_kill=RESUME),
    "resume": Command(f"{RESUME} --max-iterations 2", before=RUN),
    "tell": Command("loop tell runs/new.jsonl edit.json", before=WAIT, after_a_kill=RESUME),
    "versus": Command(
        "loop versus task --b runs/done.jsonl --model-a local:words --out runs/new.jsonl",
        after_a_kill=RESUME,
    ),
    "settle a sheet": Command(DRAW),
    "settle labels": Command("loop settle runs/done.jsonl --labels filled.csv", before=DRAW),
    "calibrate": Command("loop calibrate runs/done.jsonl --out runs/new.jsonl"),
    "recheck": Command("loop recheck runs/done.jsonl --out runs/new.jsonl", after_a_kill=RESUME),
    "import": Command(
        "loop import gepa.json --task task --model local:words --out runs/new.jsonl",
        after_a_kill=RESUME,
    ),
    "label": Command("loop label pile.csv --with runs/done.jsonl --out labelled.csv"),
    "export": Command("loop export runs/done.jsonl --out winner.md"),
    "export promptops": Command("loop export runs/done.jsonl --format promptops --out ."),
    "suspects": Command("loop report runs/done.jsonl --suspects suspects.csv"),
    "eval": Command(
        f"{EVAL} --junit junit.xml", after_a_kill="loop gate promptops/runs/one --junit junit.xml"
    ),
    "baseline": Command("loop baseline v1 promptops/runs/one", before=EVAL),
    "package": Command(
        "loop package p --out prompts.json --version 2", before="loop package p --out prompts.json"
    ),
    "scaffold": Command("loop scaffold app --workflow"),
    "agent install": Command(INSTALL, undo=UNINSTALL),
    "agent uninstall": Command(UNINSTALL, before=INSTALL),
    "request-log export": Command("loop request-log export --out captured"),
    "site": Command(
        "loop-site build runs/done.jsonl --title New", before="loop-site build runs/done.jsonl"
    ),
}


@contextmanager
def inside(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root / "project")
        for name in ("HOME", "LOOP_CACHE_DIR", "APASTRA_CONFIG_DIR", "TMPDIR"):
            patch.setenv(name, str(root / "home"))
        patch.setattr("tempfile.tempdir", None)
        patch.setattr(os, "fsync", lambda _: None)  # It is slow, and no kill depends on it.
        yield patch


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds a home, and a project with something for each command to work on."""
    root = tmp_path_factory.mktemp("kills") / "root"
    for name in ("project", "home"):
        (root / name).mkdir(parents=True)
    with inside(root) as patch:
        project = Workspace(root / "project", patch, None).fill()
        project.write(".mcp.json", {"mcpServers": {"mine": {}}})
        edit = {"revised_prompt": PROMPT_WITH_EVERY_CUE, "rationale": "r", "edit_summary": "s"}
        project.write("edit.json", edit)
        candidates = [{"system": PROMPT}, {"system": PROMPT_WITH_EVERY_CUE}]
        project.write("gepa.json", {"candidates": candidates, "parents": [[None], [0]]})
        write_csv(Path("pile.csv"), [{"text": row["text"]} for row in ticket_rows(36, "p")])
        options = {"model": "local:words", "target": 2, "max_iterations": 1}
        loop.run(make_task(Path("task")), proposer=lambda _: edit, out="runs/done.jsonl", **options)
        keep_requests(root / "home" / "kept")
    for name in loop.__all__:  # Once here, and not in every child.
        getattr(loop, name)
    for package in (loop.cli, site_builder):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    shutil.copytree(root, root.with_name("fresh"))
    return root


def keep_requests(folder):
    loop.request_log_configure(adapters=["generic"], save_dir=folder)
    route = {"provider": "anthropic", "client": "generic", "method": "POST", "path": "/v1/messages"}
    for system in ("Sort", "Judge"):
        body = json.dumps({"system": system, "messages": [{"role": "user", "content": "hi"}]})
        store.record(folder, body.encode(), content_type=None, **route)


def fill_sheet():
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        write_csv(Path("filled.csv"), [row | {"topic": "login"} for row in csv.DictReader(file)])


def give(line, kill_at=None):
    """Returns the exit code, what was printed, and how many file operations were made."""
    said, counted = (Path.cwd().parent.with_name(name) for name in ("said", "counted"))
    if (child := os.fork()) == 0:
        try:
            gc.disable()
            sys.stdout = sys.stderr = said.open("w", buffering=1)
            tally = counted.open("wb", buffering=0)
            sys.addaudithook(killer(kill_at, tally))
            sys.argv = shlex.split(line)
            sys.modules[PROGRAMS[sys.argv[0]]].main()
        except SystemExit as ending:
            os._exit(ending.code or 0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(99)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code, said.read_text(), counted.stat().st_size


def killer(kill_at, tally):
    operations = count()

    def hear(event, arguments):
        opens = event == "open" and arguments[2] & os.O_CREAT and not isinstance(arguments[0], int)
        if (opens or event in CHANGES) and "__pycache__" not in str(arguments[0]):
            tally.write(b".")
            if next(operations) == kill_at:
                try:
                    if opens:  # The worst moment: the file is made or emptied, and not yet written.
                        os.open(arguments[0], arguments[2], 0o666)
                finally:
                    os._exit(KILLED)

    return hear


def restore(root, copy):
    for name in ("project", "home"):
        shutil.rmtree(root / name)
        shutil.copytree(root.with_name(copy) / name, root / name)
    os.chdir(root / "project")


def files():
    """Without drafts, which Git ignores, and the empty files of locks."""
    return {
        path.as_posix(): path.read_bytes()
        for path in Path().rglob("*")
        if path.is_file() and DRAFT_PREFIX not in str(path) and path.suffix != ".lock"
    }


def is_whole(name, content, finished):
    """Logs and evidence hold times, and a sheet is drawn at random: none is the same twice."""
    try:
        if name == "sheet.csv":
            return content.count(b"\n") == finished.count(b"\n")
        if name.endswith(".jsonl") and content.endswith(b"\n"):
            return all(map(json.loads, content.splitlines()))
        return content == finished or (name.endswith(".json") and bool(json.loads(content)))
    except ValueError:
        return False


def assert_nothing_harmed(before, finished):
    now = files()
    assert before.keys() & finished.keys() <= now.keys(), "a file was lost"
    assert not now.keys() - before.keys() - finished.keys(), "a stray file was left"
    for name, content in now.items():
        if content != before.get(name):
            assert finished.get(name) != before.get(name), f"{name} was changed"
            assert is_whole(name, content, finished.get(name)), f"{name} is not whole"
            if name.endswith(".jsonl"):
                assert content.startswith(before.get(name, b"")), f"{name} lost a record"
    assert not [*Path().glob(f"public/**/{DRAFT_PREFIX}*")], "a draft is in the published folder"


def assert_can_be_finished(command, before, finished):
    was_finished = files().keys() == finished.keys() and files() != before
    code, said, _ = give(command.line)
    if code and command.after_a_kill:
        code, said, _ = give(command.after_a_kill)
    assert code == 0 or (was_finished and code in (1, 2)), said
    for set_aside in Path().glob("promptops/runs/*.unfinished-*"):
        shutil.rmtree(set_aside)
    assert_nothing_harmed(before, finished)
    for name, content in files().items():
        assert is_whole(name, content, finished[name]) or content == before.get(name), name
        if name.endswith(".jsonl"):
            assert content.count(b"\n") >= finished[name].count(b"\n"), f"{name} is unfinished"
    assert files().keys() == finished.keys()
    if command.line == DRAW:
        drawn = read_any_log(Path("runs/done.settle.jsonl")).drawn
        assert len(drawn) == 12, "rows that nobody was shown count as drawn"
    assert all(map(loop.verify, Path().glob("runs/*.jsonl")))
    if command.undo:
        assert give(command.undo)[0] == 0
        assert files() == before and not [*Path().glob(f"**/{DRAFT_PREFIX}*")]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_killed_command_harms_nothing_and_can_be_given_again(root, name):
    command = COMMANDS[name]
    with inside(root):
        restore(root, "fresh")
        if command.before:
            assert give(command.before)[0] == 0
        if command.before == DRAW:
            fill_sheet()
        shutil.copytree(root, root.with_name(name))
        before = files()
        code, said, operations = give(command.line)
        finished = files()
        assert code == 0 and finished != before, said
        for point in random.Random(name).sample(range(operations), min(POINTS, operations)):
            print(f"Killed at operation {point} of {operations}")
            restore(root, name)
            assert give(command.line, kill_at=point)[0] == KILLED
            assert_nothing_harmed(before, finished)
            assert_can_be_finished(command, before, finished)
