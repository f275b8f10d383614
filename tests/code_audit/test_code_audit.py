import json
import shlex
from textwrap import dedent

import pytest
from typer.testing import CliRunner

import loop
from loop.cli.main import app

PHRASE = "You are a helpful assistant."
CALL = "client.messages.create(model='claude', max_tokens=5, {})"


@pytest.fixture
def audit(tmp_path):
    def run(files, folder="."):
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return loop.audit(tmp_path / folder).findings

    return run


def snippets(findings):
    return [finding.snippet for finding in findings]


@pytest.mark.parametrize(
    "source",
    [
        CALL.format("system='Sort the mail'"),
        "RULES = 'Sort the mail'\ndef go():\n    " + CALL.format("system=RULES.strip()"),
        "class A:\n  rules = 'Sort the mail'\n  def go(self):\n    "
        + CALL.format("system=self.rules"),
        "def rules():\n    return dedent('Sort the mail')\n" + CALL.format("system=rules()"),
        "def ask(rules, text):\n    "
        + CALL.format("system=rules")
        + "\nask('Sort the mail', 'hi')",
        "def ask(rules='Sort the mail'):\n    " + CALL.format("system=rules"),
        "body = {'model': 'a b c d', 'system': 'Sort the mail'}\n" + CALL.format("**body"),
        "body = {}\nbody['system'] = 'Sort the mail'\n" + CALL.format("**body"),
        "ALL = {'mail': 'Sort the mail'}\n" + CALL.format("system=ALL[kind]"),
        CALL.format("system=[{'type': 'text', 'text': 'Sort the mail'}]"),
        "turns = []\nturns.append({'role': 'system', 'content': 'Sort the mail'})\n"
        "await OpenAI().chat.completions.create(messages=turns)",
        "client.responses.create(instructions='Sort the mail', input=text)",
        "ChatPromptTemplate.from_messages([('system', 'Sort the mail'), ('user', '{text}')])",
        "a = b\nb = a or 'Sort the mail'\n" + CALL.format("system=a"),
    ],
)
def test_text_that_reaches_an_sdk_is_found_without_any_telling_phrase(audit, source):
    [finding] = audit({"app.py": source})
    assert (finding.snippet, finding.evidence) == ("Sort the mail", "sdk_call")


def test_a_prompt_is_followed_into_other_modules_and_files(audit):
    findings = audit(
        {
            "shop/texts.py": "\nSORT = 'Sort the mail'\nUNUSED = 'Never sent anywhere'",
            "shop/rules.txt": "Keep it brief",
            "shop/llm.py": "def ask(rules):\n    " + CALL.format("system=rules"),
            "shop/app.py": """
                from . import texts
                from shop.llm import ask
                ask(texts.SORT)
                ask(rules=(HERE / "rules.txt").read_text())
            """,
        }
    )
    assert [(f.file, f.line) for f in findings] == [("shop/rules.txt", 1), ("shop/texts.py", 2)]


def test_a_sum_of_texts_is_one_prompt(audit):
    source = CALL.format("system='Sort ' + '-' * 3 + kind + ' mail'")
    assert snippets(audit({"app.py": source})) == ["Sort {}{kind} mail"]


def test_a_template_in_a_user_message_is_a_prompt_and_an_input_is_not(audit):
    source = """
        def ask(text):
            client.messages.create(messages=[
                {"role": "user", "content": f"Spam? {text}"},
                {"role": "assistant", "content": "The answer is as follows"},
            ])
        ask("my parcel never came")
    """
    assert snippets(audit({"app.py": source})) == ["Spam? {text}"]


@pytest.mark.parametrize(
    "name, text",
    [
        ("app.py", f'"""{PHRASE}"""\nclass A:\n    """Builds the prompt. {PHRASE}"""\n# {PHRASE}'),
        ("app.py", f"print('{PHRASE}')\nWELCOME = 'You are a valued customer'"),
        ("app.py", "twilio.messages.create(body='Your parcel is on its way', to=number)"),
        ("app.py", "rules, _ = loop.resolve('sort-the-mail')\n" + CALL.format("system=rules")),
        ("README.md", "If you are a developer, it can act as a proxy."),
        ("app.ts", f"// {PHRASE}"),
    ],
)
def test_what_is_not_a_prompt_is_left_alone(audit, name, text):
    assert audit({name: text}) == []


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.ts", f"\nconst rules = `{PHRASE}`;"),
        ("a.js", "\nask({ system: 'Sort the mail by topic' })"),
        ("a.yaml", f"a: 1\nrules: {PHRASE.upper()}"),
        ("a.md", f"İİİ\n{PHRASE}\nAct as a judge."),
        ("a.py", f"\nrules = '{PHRASE}'"),
        ("b.py", "post({'role': 'system',\n'content': 'Sort all the mail by its topic'})"),
        ("broken.py", f"def (:\nrules = '{PHRASE}'"),
        ("windows.py", f"\ufeff#\r\nrules = '{PHRASE}'\r\n".encode()),
        ("notepad.txt", f"\r\n{PHRASE}".encode("utf-16")),
        ("latin.py", f"# \xe9\nrules = '{PHRASE}'".encode("latin-1")),
    ],
)
def test_wording_is_found_on_its_line(audit, name, text):
    assert [(f.line, f.evidence) for f in audit({name: text})] == [(2, "wording")]


def test_ignored_and_tested_files_are_skipped(audit, tmp_path):
    skipped = ["build/a.md", "app/b.gen.md", "app/c.md", "app/mine.md", "node_modules/a.md"]
    skipped += [".hidden/a.md", "promptops/prompts/a.yaml", "task/prompt.md"]
    files = dict.fromkeys([*skipped, "app/kept.gen.md", "c.md"], PHRASE) | {
        ".git/info/exclude": "mine.md",
        ".gitignore": "/build/\n*.gen.md\n!\n",
        "app/.gitignore": "c.md\r\n!kept.gen.md\r\n",
        "task/task.toml": "",
    }
    (tmp_path / "circle").symlink_to(tmp_path)
    assert [f.file for f in audit(files)] == ["app/kept.gen.md", "c.md"]
    assert [f.file for f in audit({}, "app")] == ["kept.gen.md"]


def test_the_command_reports_in_the_protocols_form_and_names_real_commands(audit, tmp_path):
    audit({"a.md": PHRASE + " Classify it." * 20, "b.md": PHRASE, "big.txt": "x" * 2**21})
    result = CliRunner().invoke(app, ["audit", str(tmp_path)])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["detected_prompts"], report["debt_score"]) == (0, 2, 20)
    assert report["files_unread"] == ["big.txt"]
    assert len(report["findings"][0]["snippet"]) == 100
    for finding in report["findings"]:
        _, command, *words = shlex.split(finding["command"])
        usage = CliRunner().invoke(app, [command, "--help"])
        assert usage.exit_code == 0 and finding["versioned"] is False
        assert all(word in usage.stdout for word in words if word.startswith("--"))
    assert "b.md:1" in CliRunner().invoke(app, ["audit", str(tmp_path), "--text"]).stdout


def test_a_missing_folder_is_an_error(tmp_path):
    result = CliRunner().invoke(app, ["audit", str(tmp_path / "none")])
    assert (result.exit_code, json.loads(result.stderr)["status"]) == (1, "error")
