import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import loop
from loop.agents import install as additions
from loop.agents.install import ProjectDraft, bundled_skills, install, uninstall

OWN_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}
OWN_FILES = {
    ".claude/settings.json": json.dumps(
        {"hooks": {"PreToolUse": [OWN_HOOK], "Stop": []}}, indent=4
    ),
    ".claude/skills/mine/SKILL.md": "mine",
    ".mcp.json": '{\r\n\t"mcpServers": {\r\n\t\t"é": {}\r\n\t}\r\n}\r\n',
    ".codex/config.toml": '# mine\nmodel = "m"\n\n[mcp_servers.mine]\ncommand = "mine"\n',
    ".gitignore": "build",
}


def tree():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def read_json(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("files", [{}, OWN_FILES, {".codex/config.toml": 'model = "m"\n'}])
def test_a_second_install_changes_nothing_and_uninstall_restores_every_byte(files):
    write(files)
    before = tree()
    planned = install(hooks=True, dry_run=True)
    assert tree() == before
    assert install(hooks=True) == planned
    assert install(hooks=True).changes == install().changes == {}
    uninstall()
    assert tree() == before and uninstall().changes == {}


def test_it_merges_and_adds_hooks_only_when_asked():
    write(OWN_FILES)
    install()
    assert not Path(".codex/hooks.json").exists()
    assert set(read_json(".mcp.json")["mcpServers"]) == {"é", "loop"}
    assert set(tomllib.loads(Path(".codex/config.toml").read_text())["mcp_servers"]) == {
        "mine",
        "loop",
    }
    assert Path(".agents/skills/loop-optimize/SKILL.md").is_file()
    install(hooks=True)
    claude, codex = (read_json(f)["hooks"] for f in (".claude/settings.json", ".codex/hooks.json"))
    assert len(claude) == len(codex) == 5 and claude["PreToolUse"][0] == OWN_HOOK
    said = subprocess.check_output(
        codex["SessionStart"][0]["hooks"][0]["command"],
        shell=True,
        input=b'{"hook_event_name": "SessionStart"}',
        env=os.environ | {"PYTHONPATH": str(Path(loop.__file__).parent.parent)},
    )
    assert json.loads(said)["hookSpecificOutput"]["hookEventName"] == "SessionStart"


def test_what_the_user_has_since_added_or_edited_stays():
    install(hooks=True)
    settings, servers = read_json(".claude/settings.json"), read_json(".mcp.json")
    settings["hooks"]["Stop"][0]["hooks"] += OWN_HOOK["hooks"]
    servers["mcpServers"]["loop"]["args"] += ["--cost-budget", "5"]
    skill = ".claude/skills/loop-eval/SKILL.md"
    write(
        {
            ".claude/settings.json": json.dumps(settings),
            ".mcp.json": json.dumps(servers),
            skill: "a",
        }
    )
    assert install(hooks=True).changes == {}
    assert uninstall().kept == [skill, "mcpServers.loop in .mcp.json"]
    assert read_json(".claude/settings.json") == {"hooks": {"Stop": [{"hooks": OWN_HOOK["hooks"]}]}}
    assert read_json(".mcp.json") == servers and Path(skill).read_text() == "a"


def test_a_new_environment_replaces_the_old_ones_entries(monkeypatch):
    install(hooks=True)
    old = sys.executable
    monkeypatch.setattr(sys, "executable", "/new place/python")
    install()
    assert not any(content and old.encode() in content for content in tree().values())
    assert len(read_json(".codex/hooks.json")["hooks"]["Stop"]) == 1


@pytest.mark.parametrize(
    "name, text",
    [
        (".claude/settings.json", "{,}"),
        (".claude/settings.json", '{"hooks": {"Stop": {}}}'),
        (".mcp.json", "[]"),
        (".codex/config.toml", "model ="),
    ],
)
def test_settings_that_cannot_be_parsed_stop_everything(name, text):
    write({name: text})
    before = tree()
    with pytest.raises(loop.LoopError, match=name):
        install(hooks=True)
    assert tree() == before


def test_a_link_out_of_the_project_is_not_written_through():
    Path(".claude").symlink_to(Path.home())
    with pytest.raises(loop.LoopError, match="outside"):
        install()
    assert not [*Path.home().iterdir()]


def test_codex_passes_the_server_its_keys_and_folders():
    install()
    entry = tomllib.loads(Path(".codex/config.toml").read_text())["mcp_servers"]["loop"]
    assert {"ANTHROPIC_API_KEY", "OPENAI_BASE_URL", "LOOP_CACHE_DIR"} <= set(entry["env_vars"])


@pytest.mark.parametrize("files_written", [1, 2, 26, 28])
def test_an_upgrade_that_was_cut_short_can_be_finished_and_undone(monkeypatch, files_written):
    with monkeypatch.context() as older:
        skills = dict.fromkeys([*bundled_skills(), ".claude/skills/gone/SKILL.md"], b"old")
        older.setattr(additions, "bundled_skills", lambda: skills)
        older.setattr(sys, "executable", "/old/python")
        install(hooks=True)
    put, left = ProjectDraft.put, iter(range(files_written))

    def put_until_cut(*arguments):
        next(left)
        put(*arguments)

    with monkeypatch.context() as cut, pytest.raises(StopIteration):
        cut.setattr(ProjectDraft, "put", put_until_cut)
        install()
    assert install().kept == []
    assert not any(content and b"/old/python" in content for content in tree().values())
    assert (uninstall().kept, tree()) == ([], {})
