import json

import pytest
from typer.testing import CliRunner

import loop
from loop.cli.display import Display
from loop.cli.main import MODULES, app
from loop.events import Event
from site_builder.cli import app as site_app
from tests.fake_api import Fails, proposal
from tests.tickets import PROMPT, write_csv


def test_a_spreadsheet_in_chinese_runs_under_an_ascii_locale(cli, tmp_path):
    cues = {"账单💰": ["发票", "退款", "收据"], "登录🔑": ["密码", "账号", "验证"]}
    rows = [
        {"内容": f"请帮我处理{cue}的问题，编号{number}", "类别": label}
        for label in cues
        for cue in cues[label]
        for number in range(8)
    ]
    write_csv(tmp_path / "rows.csv", rows)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command in (
        "init rows.csv --out task",
        "run task --model local:words --out run.jsonl --max-iterations 0",
        "resume run.jsonl --max-iterations 2",
        "export run.jsonl",
    ):
        result = cli(*command.split(), **ascii_only)
        assert result.returncode == 0, result.stderr
    assert result.stdout == loop.export(tmp_path / "run.jsonl")
    assert "账单💰" in result.stdout and "also:" in result.stdout


def test_a_task_without_a_guardrail_has_no_column_for_one(capsys):
    data = {"iteration": 0, "parent": None, "replies_reused": 1, "scores": {}, "tokens": 7}
    Display()(Event("scored", "baseline", data | {"guardrails": {}}))
    header, row = capsys.readouterr().out.splitlines()
    assert "guardrail" not in header and row.endswith(" 7  (1 reply reused) baseline")


def test_a_run_prints_each_iteration_why_it_stopped_and_what_comes_next(cli, api, tickets):
    hostile = "[bold]x[/] \x1b[2J"
    api.script = lambda call: proposal(f"Hi.\n{PROMPT}", hostile) if call.is_proposal else None
    result = cli("run", tickets, "--model", "openai:toy", "--max-iterations", 1)
    header, baseline, edit, _, stopped, *ending = result.stdout.splitlines()
    assert header.split() == ["iter", "A", "B", "C", "guardrail", "tokens", "edit"]
    assert baseline.endswith("baseline") and edit.endswith("[bold]x[/] \ufffd[2J")
    assert stopped.startswith("Stopped: budget_iterations")
    assert "loop report runs/tickets-" in "".join(ending)
    assert "Forecast" in result.stderr and "cost unknown" in result.stderr


def test_an_outage_pauses_with_the_resume_command(cli, api, tickets):
    api.script = lambda call: Fails(503)
    result = cli("run", tickets, "--model", "openai:toy", "--retries", 0, "--out", "my run.jsonl")
    assert result.returncode == 1
    assert "paused" in result.stderr and "loop resume 'my run.jsonl'" in result.stderr


def test_check_and_classify_print_json(cli, tickets):
    checked = json.loads(cli("check", tickets, "--json").stdout)
    assert (checked["rows"], checked["labels"]["login"]) == (48, 16)
    assert checked["small_classes"] == ["billing", "login", "shipping"]
    texts = ["my parcel, outrageous", "password please"]
    result = cli("classify", *texts, "--task", tickets, "--model", "local:words")
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        {"topic": "shipping", "tone": "angry"},
        {"topic": "login", "tone": "calm"},
    ]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run nowhere", "neither a folder"),
        ("run --model gpt", "unknown model"),
        ("run --plateau 0", "plateau"),
        ("resume gone.jsonl", "no log"),
        ("export gone.jsonl", "cannot read"),
    ],
)
def test_an_expected_failure_is_one_line(cli, tmp_path, command, cause):
    result = cli(*command.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [*MODULES, "agent install", "request-log list"])
def test_a_usage_error_is_never_taken_for_a_finding(command):
    result = CliRunner().invoke(app, [*command.split(), "--bogus"])
    assert result.exit_code == 1 and "--bogus" in result.stderr


@pytest.mark.parametrize("words", [[], ["bogus"], ["build", "--bogus"], ["build", "--out", ""]])
def test_the_site_treats_a_mistake_alike(words):
    assert CliRunner().invoke(site_app, words).exit_code == 1
