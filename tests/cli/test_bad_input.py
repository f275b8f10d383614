"""Gives every option of every command bad values, one at a time. None may cause a traceback."""

import os
import shutil
import signal
import traceback
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import loop
from loop.cli.main import app as loop_app
from site_builder.cli import app as site_app
from tests.conftest import NOWHERE
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv

WORDS = "--model local:words"
LOGGER = "--adapters generic --save-dir kept --yes"
# Each command with arguments that work. A bad value replaces one of them, or is added.
WORKING = {
    "init": "task/train.csv --text text --label topic --out new",
    "check": f"task {WORDS}",
    "run": f"task {WORDS} --max-iterations 0",
    "resume": "run.jsonl",
    "ask": "waiting.jsonl",
    "tell": "waiting.jsonl proposal.json",
    "import": f"program.json --task task {WORDS}",
    "report": "run.jsonl",
    "verify": "run.jsonl",
    "rerun": "run.jsonl",
    "calibrate": "run.jsonl",
    "trim": "run.jsonl",
    "versus": f"task --b better.md {WORDS}",
    "settle": "run.jsonl --pile pile.csv --out sheet.csv",
    "export": "run.jsonl",
    "classify": f"hello --task task {WORDS}",
    "label": "pile.csv --with run.jsonl --out labelled.csv",
    "recheck": "run.jsonl",
    "scaffold": "new --workflow",
    "validate": "promptops",
    "eval": "triage",
    "quick-eval": "triage-smoke",
    "score": "better.md checks.json",
    "baseline": "second first-run",
    "gate": "first-run --policy triage --baseline first",
    "ci-gate": "triage --adapter builtin --revision HEAD --mode evidence --run-dir first-run",
    "compare": "first-run",
    "digest": "checks.json",
    "audit": "task",
    "resolve": "triage",
    "package": "triage --out package.json",
    "request-log configure": LOGGER,
    "request-log run": "generic",
    "request-log install": "generic",
    "request-log show": "abc",
    "mcp": "--workspace .",
    "agent install": "task",
    "agent uninstall": "task",
    "site build": "run.jsonl",
}
NUMBERS = {"int": ["-1", "0", "9" * 30], "float": ["-1", "0", "1e308", "nan", "inf"]}
# A file's parent is no folder, so nobody can read or write below it, not even root.
TEXTS = ["", "missing.csv", "folder.csv", "binary.json", "empty.jsonl", "better.md/a.csv", "x" * 300]


def leaves(command, words=()):
    if not hasattr(command, "list_commands"):
        yield " ".join(words), command
        return
    for word in command.list_commands(None):
        yield from leaves(command.get_command(None, word), (*words, word))


COMMANDS = dict(leaves(typer.main.get_command(loop_app)))
COMMANDS["site build"] = typer.main.get_command(site_app).get_command(None, "build")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        make_task(Path("task"), ticket_rows(24), ticket_rows(9, "h"))
        loop.run("task", model="local:words", max_iterations=1, out="run.jsonl")
        loop.run("task", model="local:words", proposer="agent", out="waiting.jsonl")
        loop.scaffold()
        loop.baseline("first", loop.evaluate("triage", output_dir="first-run").output_dir)
        write_csv(Path("pile.csv"), [{"text": row["text"]} for row in ticket_rows(24, "p")])
        Path("folder.csv").mkdir()
        for name, content in {
            "better.md": PROMPT_WITH_EVERY_CUE.encode(),
            "proposal.json": b'{"revised_prompt": "a", "rationale": "b", "edit_summary": "c"}',
            "program.json": b'{"demos": [], "signature": {"instructions": "Sort", "fields": []}}',
            "checks.json": b'[{"type": "contains", "value": "ticket"}]',
            "binary.json": bytes(range(255, -1, -1)),
            "empty.jsonl": b"",
        }.items():
            Path(name).write_bytes(content)
    return folder


@pytest.fixture
def invoke(project, tmp_path, monkeypatch):
    """Runs a command in a new copy of the project, with a home of its own and no server."""
    for name in ("HOME", "APASTRA_CONFIG_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "copy/home"))
    monkeypatch.setenv("HF_ENDPOINT", NOWHERE)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("loop.agents.mcp.server.serve_stdio", lambda _: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    # An adapter's process takes a second to start, and its options were checked by then.
    monkeypatch.setattr("loop.evals.runner.run_adapter", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def invoke(command, arguments):
        os.chdir(tmp_path)
        shutil.rmtree("copy", ignore_errors=True)
        os.chdir(shutil.copytree(project, tmp_path / "copy"))
        app = typer.Typer()
        app.command()(lambda: None)
        monkeypatch.setattr("typer.testing._get_command", lambda _: command)
        return CliRunner().invoke(app, arguments)

    return invoke


def bad_arguments(command, working):
    positions = next((at for at, word in enumerate(working) if word[:2] == "--"), len(working))
    places = iter(range(len(command.params)))
    for option in command.params:
        is_argument = option.param_type_name == "argument"
        if not is_argument and option.is_flag:
            continue
        kind = option.type.name.split()[0].replace("integer", "int")
        at = min(next(places), positions) if is_argument else 0
        for value in NUMBERS.get(kind, TEXTS):
            if is_argument:
                yield [*working[:at], value, *working[at + (at < positions) :]]
            else:
                yield [*working, option.opts[0], value]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_value_of_any_option_gives_a_traceback(name, invoke):
    faults = []
    for arguments in bad_arguments(COMMANDS[name], WORKING.get(name, "").split()):
        error = invoke(COMMANDS[name], arguments).exception
        if not isinstance(error, loop.LoopError | SystemExit | None):
            where = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in where if "site-packages" not in frame.filename]
            own = [frame for frame in own if "/lib/python" not in frame.filename][-1]
            shown = " ".join(word[:20] or "''" for word in arguments)
            faults.append(f"{name} {shown}: {error!r:.80} at {own.filename}:{own.lineno}")
    assert not faults, "\n".join(faults)
