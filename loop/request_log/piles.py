"""Turns kept requests into prompts, each with the pile of real inputs that it was sent with."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from loop.errors import LoopError
from loop.outputs import draft_folder, remove_stale_drafts
from loop.request_log.store import MAX_BODY_BYTES, Entry, exclude_from_git
from loop.tables.formats.records import objects_in

_GENERATING = ("/messages", "/messages/batches", "/chat/completions", "/responses")
_INSTRUCTING_ROLES = ("system", "developer")
_PROMPT_FILE, _PILE_FILE, _REQUEST_FILE = _FILES = ("prompt.md", "pile.jsonl", "request.json")
# Claude Code adds these to a request. They differ by conversation, and no user wrote them.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_REMINDER = re.compile(
    r"<system-reminder>(?:(?!</?system-reminder>).)*+</system-reminder>\s*", re.S
)


class ModelCall(NamedTuple):
    system: str
    user: str
    model: str
    body: dict[str, Any]


@dataclass
class PromptGroup:
    system: str
    requests: int = 0
    models: set[str] = field(default_factory=set)
    templates: Counter[str] = field(default_factory=Counter)
    """The bodies as JSON, each with a placeholder for its input."""
    first_requests: dict[str, str] = field(default_factory=dict)
    """Each distinct input, and the request that first sent it. A retry adds nothing."""

    @property
    def opening(self) -> str:
        return " ".join(self.system.split())[:60]

    @property
    def template(self) -> str:
        """Returns the commonest body or, if all differ, the one with the least history."""
        return min(self.templates, key=lambda body: (-self.templates[body], len(body)))


def group_by_prompt(
    entries: Iterable[Entry], column: str = "text"
) -> tuple[list[PromptGroup], int]:
    """Returns the groups, largest first, and how many requests held no input for a model."""
    groups: dict[str, PromptGroup] = {}
    skipped = 0
    for entry in entries:
        calls = [call for call in map(_read_call, _payloads(entry)) if call.user.strip()]
        skipped += not calls
        for call in calls:
            group = groups.setdefault(call.system, PromptGroup(call.system))
            group.requests += 1
            group.templates[json.dumps(_as_template(call.body, column))] += 1
            group.models.add(call.model)
            group.first_requests.setdefault(call.user, entry.metadata.request_id)
    return sorted(groups.values(), key=lambda group: -len(group.first_requests)), skipped


def write_piles(groups: list[PromptGroup], out: Path, column: str) -> list[list[Path]]:
    """Writes into an empty folder, or one that a killed export left. Returns each group's files."""
    folders = [out / str(number) for number in range(1, len(groups) + 1)]
    remove_stale_drafts(out)
    if out.exists() and not (out.is_dir() and set(out.iterdir()) < set(folders)):
        raise LoopError(f"{out} is not an empty folder, so nothing was written")
    out.mkdir(0o700, parents=True, exist_ok=True)
    exclude_from_git(out.resolve())
    with draft_folder(out) as draft:
        for folder, group in zip(folders, groups, strict=True):
            rows = (
                json.dumps({"request_id": request, column: text}, ensure_ascii=False) + "\n"
                for text, request in group.first_requests.items()
            )
            (own := draft / folder.name).mkdir(0o700)
            (own / _PROMPT_FILE).write_bytes(group.system.encode(errors="replace"))
            (own / _PILE_FILE).write_bytes("".join(rows).encode(errors="replace"))
            request = json.dumps(json.loads(group.template), indent=2, ensure_ascii=False) + "\n"
            (own / _REQUEST_FILE).write_bytes(request.encode(errors="replace"))
    return [[folder / name for name in _FILES] for folder in folders]


def _payloads(entry: Entry) -> Iterator[dict[str, Any]]:
    """Yields the body of a plain request, or of each request in a batch."""
    if not entry.metadata.path.rstrip("/").endswith(_GENERATING):
        return
    try:
        body = entry.body_file.read_bytes()
        if body.startswith(b"\x1f\x8b"):
            body = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_BODY_BYTES)
        payload = json.loads(body)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error):
        return
    match payload:
        case {"requests": list(batch)}:
            yield from objects_in([request.get("params") for request in objects_in(batch)])
        case dict():
            yield payload


def _read_call(payload: dict[str, Any]) -> ModelCall:
    """Reads a body of Anthropic's Messages, or of OpenAI's Chat Completions or Responses."""
    turns = payload.get("messages") or payload.get("input")
    messages = [{"role": "user", "content": turns}] if isinstance(turns, str) else objects_in(turns)
    instructions = [payload.get("system"), payload.get("instructions")]
    instructions += [m.get("content") for m in messages if m.get("role") in _INSTRUCTING_ROLES]
    user_turns = [message.get("content") for message in messages if message.get("role") == "user"]
    return ModelCall(
        system="\n\n".join(filter(None, map(_text, instructions))),
        # Earlier turns are examples, or inputs that an earlier request already gave.
        user=_text(user_turns[-1]) if user_turns else "",
        model=str(payload.get("model", "")),
        body=payload,
    )


def _as_template(payload: dict[str, Any], column: str) -> dict[str, Any]:
    """Returns the whole body, with `{{column}}` for the text of its last user message."""
    placeholder, body = "{{" + column + "}}", dict(payload)
    if isinstance(body.get("system"), list):
        body["system"] = [block for block in body["system"] if _text([block])]
    key = "messages" if body.get("messages") else "input"
    if isinstance(body[key], str):
        return body | {key: placeholder}
    turns = objects_in(body[key])
    last = max(at for at, turn in enumerate(turns) if turn.get("role") == "user")
    turns[last] = turns[last] | {"content": _with_text(turns[last]["content"], placeholder)}
    return body | {key: turns}


def _with_text(content: Any, text: str) -> Any:
    if isinstance(content, str):
        return text
    blocks = objects_in(content)
    last_text = [block for block in blocks if "text" in block][-1]
    kept = (block for block in blocks if "text" not in block or block is last_text)
    return [block | {"text": text} if block is last_text else block for block in kept]


def _text(content: Any) -> str:
    if isinstance(content, str):
        kept, reminders = _REMINDER.subn("", _BILLING_LINE.sub("", content))
        return kept.strip() if reminders else kept
    texts = (block.get("text") for block in objects_in(content))
    return "\n\n".join(filter(None, (_text(text) for text in texts if isinstance(text, str))))
