import gzip
import json
import subprocess
import sys
import urllib.request
from datetime import timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from loop.cli.main import app
from loop.errors import LoopError
from loop.request_log import clients, settings, store
from loop.request_log.commands import (
    configure,
    disable,
    export,
    install,
    list_requests,
    prune,
    run,
    start,
    stop,
)
from loop.request_log.settings import PROVIDERS_OF, load_settings
from loop.task.request_file import read_request
from tests.request_log.conftest import NOWHERE


def command(*words, typed=None):
    return CliRunner().invoke(app, ["request-log", *map(str, words)], input=typed)


def keep(folder, body, path="/v1/messages", days_old=0, finished=True):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    route = {"provider": "anthropic", "client": "generic", "method": "POST", "path": path}
    entry = store.record(folder, data, content_type="application/json", **route)
    entry.metadata.timestamp -= timedelta(days=days_old)
    entry.metadata.duration_ms = 1 if finished else None
    entry.save_metadata()
    return entry


def test_nothing_is_logged_without_a_typed_yes(home):
    assert command("start").exit_code == 2
    assert command("configure", typed="generic\nkept\ny\n").exit_code == 2
    assert not [*home.iterdir()] and not Path("kept").exists()
    assert command("configure", typed="generic\nkept\nyes\n").exit_code == 0
    assert json.loads(command("status", "--json").stdout)["enabled"] is True


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--host", "0.0.0.0"], "loopback"),
        (["--host", "localhost"], "numeric"),
        (["--retention-days", "0"], "--unlimited"),
        (["--adapters", "codex:anthropic"], "codex can call openai"),
        (["--adapters", "cursor"], "unknown client"),
        (["--upstream", "openai=http://me:secret@127.0.0.1:9"], "password"),
        (["--save-dir", "."], "repository's root"),
    ],
)
def test_unsafe_settings_are_refused_in_one_line(flags, cause):
    Path(".git").mkdir()
    result = command("configure", "--yes", "--adapters", "generic", "--save-dir", "kept", *flags)
    assert result.exit_code == 2 and cause in result.stderr and result.stderr.count("\n") == 1
    assert not load_settings().enabled


def test_a_folder_inside_a_repository_is_kept_out_of_git(opt_in, tmp_path):
    subprocess.run(["git", "init", "-q", "repo"], check=True)
    for _ in range(2):
        opt_in(save_dir=tmp_path / "repo/logs [1]")
    keep(tmp_path / "repo/logs [1]", b"{}")
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd="repo") == b""
    assert Path("repo/.git/info/exclude").read_text().count("logs") == 1


def test_a_folder_that_holds_other_files_keeps_its_mode_and_its_place_in_git(opt_in, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / "src").mkdir(0o750)
    Path("src/app.py").touch()
    opt_in(save_dir="src")
    keep(tmp_path / "src", b"{}")
    listed = subprocess.check_output(["git", "status", "--porcelain", "-uall", "src"])
    assert listed == b"?? src/app.py\n" and Path("src").stat().st_mode & 0o777 == 0o750


def test_pruning_takes_only_old_and_marked_requests(opt_in):
    folder = opt_in()
    old, foreign = keep(folder, b"", days_old=8), keep(folder, b"", days_old=8)
    cut_off, recent = keep(folder, b"", days_old=8, finished=False), keep(folder, b"hello")
    (foreign.folder / store.MARKER).unlink()
    assert prune().removed == 2
    assert [e.folder.exists() for e in (old, foreign, cut_off, recent)] == [
        False,
        True,
        False,
        True,
    ]
    assert "hello" in command("show", recent.metadata.request_id[:12]).stdout
    assert len(command("list").stdout.splitlines()) == 1


def test_retention_covers_what_a_killed_logger_left_but_no_request_in_flight(opt_in):
    folder = opt_in(max_bytes=1)
    in_flight, *left = (keep(folder, b"words", finished=False) for _ in range(3))
    with subprocess.Popen(["true"]) as dead:
        for entry in left:
            (entry.folder / store.MARKER).write_text(str(dead.pid))
    (left[0].folder / "metadata.json").write_text("{")
    assert prune().removed == 2
    assert [*folder.glob("*/*")] == [in_flight.folder]


ORIGINALS = {
    "codex": '# mine\nmodel = "m"\n\n[profiles.a]\nmodel = "n"\n',
    "claude-code": '\ufeff{"env": {"ANTHROPIC_API_KEY": "made-up-key"}}\r\n',
    "opencode": '{\n  // mine\n  "theme": "dark",\n}',
    "pi": '{"providers": {"openai": {"models": []}}}',
}


@pytest.mark.parametrize("client", PROVIDERS_OF)
def test_installing_has_a_way_back(opt_in, client, home):
    opt_in(adapters=[client])
    file, original = clients.settings_file_of(client), ORIGINALS.get(client)
    assert file.is_relative_to(home)
    if original:
        file.parent.mkdir(parents=True)
        file.write_bytes(original.encode())

    def content():
        return file.read_bytes().decode() if file.exists() else None

    preview = command("install", client, "--dry-run").stdout
    assert f"/{client}" in preview and "made-up-key" not in preview and content() == original
    assert install(client).diff and load_settings().origin() in content()
    assert not install(client).diff
    assert command("disable", client).exit_code == 0
    assert content() == original and not load_settings().enabled


def test_settings_that_changed_or_cannot_be_parsed_are_left_alone(opt_in):
    opt_in(adapters=["codex"])
    file = install("codex").file
    file.write_text(edited := file.read_text() + 'model = "new"\n')
    assert "has changed" in command("disable").stderr and file.read_text() == edited
    file.write_text("model = ")
    assert "cannot be parsed" in command("install", "codex").stderr
    assert command("disable").exit_code == 0 and file.read_text() == "model = "


@pytest.mark.parametrize(
    "client, program, shows",
    [
        ("codex", "codex", 'echo "$@"'),
        ("claude-code", "claude", 'echo "$2"'),
        ("opencode", "opencode", 'echo "$OPENCODE_CONFIG_CONTENT"'),
        ("pi", "pi", '/bin/cat "$PI_CODING_AGENT_DIR/models.json"'),
    ],
)
def test_a_session_routes_the_client_and_returns_its_code(
    opt_in, monkeypatch, tmp_path, client, program, shows
):
    opt_in(adapters=[client])
    Path(program).write_text(f"#!/bin/sh\n{shows} > seen\nexit 7\n")
    Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run(client, ["--help"]) == 7
    assert f"/{PROVIDERS_OF[client][0]}/{client}" in Path("seen").read_text()
    assert not clients.settings_file_of(client).exists()


def test_claude_codes_own_settings_flag_is_merged_with_the_route(tmp_path):
    wanted = {("env", "ANTHROPIC_BASE_URL"): "http://127.0.0.1:9/anthropic/claude-code"}
    Path("mine.json").write_text('{"model": "m", "env": {"ANTHROPIC_BASE_URL": "other"}}')
    words, _ = clients.session("claude-code", ["-p", "--settings", "mine.json"], wanted, tmp_path)
    assert words == ["claude", "--settings", str(tmp_path / "settings.json"), "-p"]
    merged = json.loads(Path(words[2]).read_text())
    assert merged == {"model": "m", "env": {"ANTHROPIC_BASE_URL": next(iter(wanted.values()))}}


def test_a_base_url_ends_in_v1_only_where_the_client_does_not_add_it(opt_in):
    opt_in(adapters=["pi", "opencode"])
    urls = [u for c in ("pi", "opencode") for u in clients.routes(c, load_settings(), "").values()]
    assert urls == [
        "/anthropic/pi",
        "/openai/pi/v1",
        "/anthropic/opencode/v1",
        "/openai/opencode/v1",
    ]


def test_a_client_that_called_a_gateway_still_reaches_it_and_not_the_provider(api, monkeypatch):
    monkeypatch.setitem(settings.UPSTREAMS, "openai", NOWHERE)
    configure(adapters=["generic:openai"], save_dir="kept", upstreams=settings.UPSTREAMS)
    program = (
        "import os, sys, urllib.request as web\n"
        "web.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', sys.argv[1].encode())"
    )
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]})
    assert run("generic", [sys.executable, "-S", "-c", program, body]) == 0
    assert len(api.calls) == len(list_requests()) == 1
    install("generic")
    assert load_settings().address("openai", "generic", "/v1/models") == f"{api.url}/v1/models"
    disable()
    assert "gateways" not in settings.settings_file().read_text()


def test_the_background_logger_starts_once_and_stops(opt_in):
    opt_in()
    try:
        started = start()
        assert start().pid == started.pid
        assert urllib.request.urlopen(f"{started.origin}/health").status == 200
    finally:
        assert not stop().running


def test_a_missing_extra_names_the_install_command(opt_in, monkeypatch):
    opt_in()
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert command("start").stderr == (
        "error: this needs the extra loop-replay[request-log]: "
        "in its checkout, run pip install '.[request-log]'\n"
    )


def test_export_groups_every_api_by_system_prompt(opt_in):
    folder = opt_in()

    def user(text):
        return {"role": "user", "content": text}

    blocks = [{"type": "text", "text": "Sort"}]
    chat = {"messages": [{"role": "developer", "content": "Sort"}, user("example"), user("=two")]}
    for _ in range(2):
        keep(folder, {"system": blocks, "messages": [user("één\n")]})
    keep(folder, gzip.compress(json.dumps(chat).encode()), "/v1/chat/completions")
    keep(folder, {"instructions": "Sort", "input": "three"}, "/v1/responses")
    batch = {"requests": [{"params": {"system": "Judge", "messages": [user("four")]}}]}
    keep(folder, batch, "/v1/messages/batches")
    keep(folder, b"not json")
    keep(folder, {"input": "a vector"}, "/v1/embeddings")

    exported = export("out", column="ticket")
    sort, judge = exported.groups
    assert (sort.prompt.read_text(), judge.prompt.read_text()) == ("Sort", "Judge")
    rows = [json.loads(line)["ticket"] for line in sort.pile.read_text().splitlines()]
    assert (rows, sort.requests, exported.skipped) == (["één\n", "=two", "three"], 4, 2)
    assert json.loads(sort.request.read_text()) == {
        "system": blocks,
        "messages": [user("{{ticket}}")],
    }
    assert read_request(sort.request)
    with pytest.raises(LoopError, match="not an empty folder"):
        export("out")


def test_export_drops_what_claude_code_adds_and_keeps_the_piles_out_of_git(opt_in):
    subprocess.run(["git", "init", "-q"], check=True)
    folder = opt_in()
    for number in "12":
        system = [{"text": f"x-anthropic-billing-header: cch={number};"}, {"text": "Sort"}]
        said = [{"text": f"<system-reminder>\nDay {number}\n</system-reminder>\n"}, {"text": "hi"}]
        keep(folder, {"system": system, "messages": [{"role": "user", "content": said}]})
    (group,) = export("out").groups
    assert (group.prompt.read_text(), json.loads(group.pile.read_text())["text"]) == ("Sort", "hi")
    assert subprocess.check_output(["git", "status", "--porcelain", "out"]) == b""
    sent = {"system": system[1:], "messages": [{"role": "user", "content": [{"text": "{{text}}"}]}]}
    assert json.loads(group.request.read_text()) == sent
