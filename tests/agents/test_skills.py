import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

import loop
from loop.cli.main import app
from site_builder.cli import app as site_app

SKILLS = sorted((Path(loop.__file__).parent / "agents/skills").glob("*/SKILL.md"))
each_skill = pytest.mark.parametrize("skill", SKILLS, ids=lambda skill: skill.parent.name)


@pytest.fixture(scope="module")
def programs():
    return {"loop": get_command(app), "loop-site": get_command(site_app)}


def flags_of(command):
    return {"--help", *(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))}


@each_skill
def test_a_skill_is_in_the_open_format(skill):
    _, header, body = skill.read_text().split("---\n", 2)
    fields = yaml.safe_load(header)
    assert fields["name"] == skill.parent.name
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", fields["name"])
    assert "Use " in fields["description"] and len(fields["description"]) <= 1024
    assert len(body.splitlines()) < 80
    named = set(re.findall(r"\bloop-[a-z-]+", body)) - {"loop-site", "loop-replay"}
    assert named <= {other.parent.name for other in SKILLS}


@each_skill
def test_every_command_and_flag_that_a_skill_names_exists(skill, programs):
    text = skill.read_text()
    lines = re.findall(r"(?:^ *|`)(loop(?:-site)? [^`\n]+)", text, re.MULTILINE)
    assert lines
    known = set()
    for line in lines:
        program, *words = shlex.split(line.partition(" -- ")[0])
        command = programs[program]
        while hasattr(command, "commands") and words != ["--help"]:
            command = command.get_command(None, words.pop(0))
        assert {word for word in words if word.startswith("--")} <= flags_of(command), line
        known |= flags_of(command)
    assert set(re.findall(r"`(--[a-z-]+)", text)) <= known
