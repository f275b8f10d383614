"""Find a prompt, capture its traffic, tune it, gate it, pin it, and catch the damage."""

import csv
import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from loop.cli.main import app
from loop.request_log.commands import run
from tests.fake_api import Says
from tests.pins.repository import Repository
from tests.tickets import ticket_rows, write_csv

START = "Sort the ticket.\n\n- billing: invoice\n- login: password\n- shipping: parcel\n"
APPLICATION = f"""
import sys
import anthropic

RULES = {START!r}
client = anthropic.Anthropic()
for ticket in sys.argv[1:]:
    message = {{"role": "user", "content": ticket}}
    system = [{{"type": "text", "text": RULES}}]
    client.messages.create(model="claude", max_tokens=9, system=system, messages=[message])
"""


def loop(line, exit_code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("APASTRA_CONFIG_DIR", str(tmp_path / "home/config"))
    repository = Repository(tmp_path / "shop")
    monkeypatch.chdir(repository.root)
    Path(".gitignore").write_text("promptops/runs/\n")
    return repository


def test_the_whole_circle(repository, api, tmp_path, monkeypatch):
    Path("app.py").write_text(APPLICATION)
    [finding] = json.loads(loop("audit --json"))["findings"]
    assert (finding["file"], finding["evidence"]) == ("app.py", "sdk_call")

    traffic = ticket_rows(90)
    api.script = lambda call: Says("billing")
    upstreams = f"--upstream anthropic={api.url} --upstream openai={api.url}"
    loop(f"request-log configure --yes --adapters generic --save-dir requests {upstreams}")
    assert run("generic", [sys.executable, "app.py", *(r["text"] for r in traffic)]) == 0
    loop("request-log export --out captured")
    assert Path("captured/1/prompt.md").read_text() == START

    # A first run on a few labelled rows drafts the pile's labels, and their owner corrects them.
    write_csv(Path("few.csv"), ticket_rows(30, "f"))
    loop("init few.csv --out draft --text text --label topic --prompt captured/1/prompt.md")
    loop("run draft --model local:words --max-iterations 0 --out runs/draft.jsonl")
    loop("label captured/1/pile.jsonl --with runs/draft.jsonl --out labelled.csv")
    drafted = [*csv.DictReader(Path("labelled.csv").read_text("utf-8-sig").splitlines())]
    assert [row["text"] for row in drafted] == [row["text"] for row in traffic]
    assert drafted[0]["topic"] == "billing"
    corrected = [row | {"topic": true["topic"]} for row, true in zip(drafted, traffic, strict=True)]
    write_csv(Path("labelled.csv"), corrected)

    loop("init labelled.csv --out tickets --text text --label topic --prompt captured/1/prompt.md")
    loop("run tickets --model local:words --out runs/tuned.jsonl")
    assert json.loads(loop("report runs/tuned.jsonl --json"))["delta"]["C"] > 0
    tuned = loop("export runs/tuned.jsonl").strip()

    loop("export runs/tuned.jsonl --format promptops --out .")
    loop("eval tickets --adapter builtin --output-dir promptops/runs/first")
    loop("baseline first promptops/runs/first")
    gate = "ci-gate tickets --adapter builtin --mode execute --policy tickets"
    passed = loop(f"{gate} --revision {repository.commit()} --run-dir promptops/runs/good")
    assert json.loads(passed)["status"] == "pass"
    assert "requests/" not in repository.git("ls-files")
    repository.git("tag", "v1.0.0")

    prompt = Path("promptops/prompts/tickets.yaml")
    damaged = prompt.read_text().replace("- billing:", "- X:").replace("- login:", "- billing:")
    prompt.write_text(damaged.replace("- X:", "- login:"))
    failed = loop(f"{gate} --revision {repository.commit()} --run-dir promptops/runs/bad", 2)
    assert json.loads(failed)["status"] == "fail"

    monkeypatch.chdir(tmp_path / "home")
    shipped = loop(f"resolve tickets --pin git+{repository.root.as_uri()}#semver:^1.0.0 --json")
    assert json.loads(shipped)["template"][0]["content"].strip() == tuned
