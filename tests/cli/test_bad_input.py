"""No value of any option causes a traceback, and the commands that messages advise work."""

import ast
import os
import re
import shlex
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
from tests.conftest import ROOT
from tests.fake_api import Says
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv

WORDS = "--model local:words"
LOGGER = "--adapters generic --save-dir kept --yes"
SUBCOMMANDS = ("serve", "start", "run", "install", "list", "show", "prune", "export")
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
    "settle": "versus.jsonl --pile pile.csv --out sheet.csv",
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
# These get past their options, and then lack an adapter's process, a commit or a running logger.
REFUSED_LATER = ("eval", "quick-eval", "ci-gate", *(f"request-log {x}" for x in SUBCOMMANDS))
NUMBERS = {int: ["-1", "0", "9" * 30], float: ["-1", "0", "1e308", "nan", "inf"]}
TEXTS = ["", "no=such,thing"]
# Nobody can read or write below a file, not even root.
PATHS = ["", "missing.csv", "folder.csv", "binary.json", "empty.jsonl", "better.md/a.csv"]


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
        loop.versus("task", b="better.md", model="local:words", out="versus.jsonl")
    return folder


@pytest.fixture
def invoke(project, tmp_path, monkeypatch):
    """Runs a command in a new copy of the project, with a home of its own and no server."""
    for name in ("HOME", "APASTRA_CONFIG_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "copy/home"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("loop.agents.mcp.server.serve_stdio", lambda _: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    # An adapter's process takes a second to start, and its options were checked by then.
    monkeypatch.setattr("loop.evals.runner.run_adapter", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def invoke(command, arguments):
        os.chdir(tmp_path)
        shutil.rmtree("copy", ignore_errors=True)
        os.chdir(shutil.copytree(project, tmp_path / "copy"))
        # Building the command anew each time would take longer than most refusals.
        monkeypatch.setattr("typer.testing._get_command", lambda _: command)
        return CliRunner().invoke(loop_app, arguments)

    return invoke


def bad_arguments(command, working):
    positions = next((at for at, word in enumerate(working) if word[:2] == "--"), len(working))
    places = iter(range(len(command.params)))
    for option in command.params:
        is_argument = option.param_type_name == "argument"
        if not is_argument and option.is_flag:
            continue
        kind = option.type_descriptor.annotation
        at = min(next(places), positions) if is_argument else 0
        for value in NUMBERS.get(
            kind, PATHS if is_argument or option.callback or kind is Path else TEXTS
        ):
            if is_argument:
                yield [*working[:at], value, *working[at + (at < positions) :]]
            else:
                yield [*working, option.opts[0], value]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_value_of_any_option_gives_a_traceback(name, invoke):
    faults, working = [], WORKING.get(name, "").split()
    assert invoke(COMMANDS[name], working).exit_code == 0 or name in REFUSED_LATER
    for arguments in bad_arguments(COMMANDS[name], working):
        result = invoke(COMMANDS[name], arguments)
        # The program prints the system's errors on one line too.
        if not isinstance(result.exception, loop.LoopError | OSError | SystemExit | None):
            faults.append(f"{arguments}: {traceback.format_exception(result.exception)[-2:]}")
        elif (
            result.exit_code == 0
            and arguments[-1] in ("-1", "nan", "inf")
            and "--seed" not in arguments
        ):
            faults.append(f"{arguments} was accepted")
    assert not faults, "\n".join(faults)


def advised_commands():
    """Yields the words after `loop` in each text of the source that quotes a command."""
    for path in (*ROOT.glob("loop/**/*.py"), *ROOT.glob("site_builder/**/*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(
                x.value if isinstance(getattr(x, "value", 0), str) else "X" for x in parts
            )
            for site, words in re.findall(r"(?:^|`|: )loop(-site)? ([a-z][^`\n]*)", text):
                yield path.name, ["site"] * bool(site) + words.split(" -- ")[0].split()


def test_each_advised_command_has_the_flags_that_it_is_given():
    advised = [*advised_commands()]
    assert len(advised) > 50
    for file, words in advised:
        named = [x for name, x in COMMANDS.items() if words[: name.count(" ") + 1] == name.split()]
        if words[:2] not in (["site", "serve"], ["request-log", "--help"], ["request-log"]):
            assert named, (file, words)
            flags = {flag for option in named[0].params for flag in option.opts}
            assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= flags, (file, words)


def test_after_unreadable_replies_the_advised_command_works_once_the_task_is_fixed(api, cli, task):
    api.script = lambda _: Says("Sorry, who knows")
    toml = task / "task.toml"
    working = toml.read_text()
    toml.write_text(f'{working}\n[reply]\nformat = "text"\n')
    failed = cli(
        "run", str(task), "--model", "anthropic", "--max-iterations", "0", "--out", "a b.jsonl"
    )
    assert failed.returncode == 1 and "resume" not in failed.stderr
    api.script = lambda _: None
    toml.write_text(working)
    _, *advised = shlex.split(failed.stderr.rpartition("start again: ")[2])
    assert cli(*advised).returncode == 0
