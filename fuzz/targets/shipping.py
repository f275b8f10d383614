"""What comes from a registry, a code base, a logged client or an agent."""

import gzip
import io
import json
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from fuzz.target import Target, as_text, saved
from loop.agents.hooks.guards import danger_in_commands, parse
from loop.code_audit.scan import audit
from loop.errors import LoopError
from loop.evals.inputs.documents import parse_document
from loop.evals.inputs.specs import SHIPPED_SCHEMAS
from loop.pins.git import highest
from loop.pins.registries import package_in
from loop.request_log.piles import group_by_prompt
from loop.request_log.store import Entry, Metadata

_PROMPT = {"id": "triage", "variables": {"text": {}}, "template": "Sort {{text}}"}
_PACKAGE = json.dumps({"id": "all", "specs": [_PROMPT]}).encode()
_PROGRAM = b"""\
import anthropic
from . import app as other
RULES = "You are a helpful assistant. Classify the ticket. " + other.RULES
class Sorter:
    def sort(self, text, *rest, tone="calm", **more):
        turns = [{"role": "user", "content": f"{tone}: {text!r}" % rest}]
        system = open("rules.md").read().format(**more) if text else RULES
        return anthropic.Anthropic().messages.create(system=system, messages=turns)
Sorter().sort("Answer in JSON", tone=lambda: [x for x in RULES])
"""
_COMMANDS = [
    b"cd sub && A=1 env sh -c 'cat \"a b.csv\" | head' > out.txt; ls -R $(pwd) *.md",
    b"python - <<'END'\nprint(open('rows.csv').read())\nEND\ngit status",
]
_REQUEST = {
    "model": "toy",
    "system": [{"type": "text", "text": "Sort it."}],
    "messages": [{"role": "user", "content": "row"}],
}


def _pins() -> list[bytes]:
    wheel, tar = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("all/package.json", _PACKAGE)
    with tarfile.open(fileobj=tar, mode="w", format=tarfile.PAX_FORMAT) as tarred:
        member = tarfile.TarInfo("package/é.json")
        member.size = len(_PACKAGE)
        tarred.addfile(member, io.BytesIO(_PACKAGE))
    return [_PACKAGE, wheel.getvalue(), tar.getvalue()[:3072], b">=1.2 <2 || ^0.3.x || ~1"]


def _read_pin(content: bytes, _: Path) -> None:
    with suppress(LoopError):
        highest(["1.2.3", as_text(content)], as_text(content))
    with suppress(LoopError):
        package_in(content if content.startswith(b"PK") else gzip.compress(content, 1), "a")
    parse_document(Path("package.json"), content).parse(SHIPPED_SCHEMAS["package"])


def _audit(content: bytes, folder: Path) -> None:
    saved(content, folder / "app.py")
    saved(content, folder / "app.js")
    audit(folder).to_dict()


def _requests() -> list[bytes]:
    return [json.dumps(body).encode() for body in (_REQUEST, {"requests": [{"params": _REQUEST}]})]


def _group_requests(content: bytes, folder: Path) -> None:
    names = dict.fromkeys(("request_id", "provider", "adapter", "method", "body_sha256"), "x")
    fields = {"timestamp": "2026-01-01T00:00:00Z", "path": "/v1/messages", "body_bytes": 0}
    entry = Entry(folder, Metadata.model_validate({**names, **fields}))
    saved(content, entry.body_file)
    group_by_prompt([entry])


def _judge_command(content: bytes, folder: Path) -> None:
    """The line is only read, never run."""
    danger_in_commands(parse(as_text(content), folder), folder)


TARGETS = {
    "agent-command": Target(lambda: _COMMANDS, _judge_command),
    "pin": Target(_pins, _read_pin),
    "audited-code": Target(lambda: [_PROGRAM], _audit),
    "logged-request": Target(_requests, _group_requests),
}
