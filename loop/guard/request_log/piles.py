"""Turns kept requests into prompts, each with the pile of real inputs that it was sent with."""

import gzip
import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from loop.errors import LoopError
from loop.guard.request_log.store import MAX_BODY_BYTES, Entry

_GENERATING = ("/messages", "/messages/batches", "/chat/completions", "/responses")
_INSTRUCTING_ROLES = ("system", "developer")


class ModelCall(NamedTuple):
    system: str
    user: str
    model: str


@dataclass
class Group:
    system: str
    requests: int = 0
    models: set[str] = field(default_factory=set)
    first_requests: dict[str, str] = field(default_factory=dict)
    """Each distinct input, and the request that first sent it. A retry adds nothing."""

    @property
    def opening(self) -> str:
        return " ".join(self.system.split())[:60]


def group_by_prompt(entries: Iterable[Entry]) -> tuple[list[Group], int]:
    """The groups, largest first, and how many requests held no input for a model."""
    groups: dict[str, Group] = {}
    skipped = 0
    for entry in entries:
        calls = [call for call in map(_read_call, _payloads(entry)) if call.user.strip()]
        skipped += not calls
        for call in calls:
            group = groups.setdefault(call.system, Group(call.system))
            group.requests += 1
            group.models.add(call.model)
            group.first_requests.setdefault(call.user, entry.metadata.request_id)
    return sorted(groups.values(), key=lambda group: -len(group.first_requests)), skipped


def write_piles(groups: list[Group], out: Path, column: str) -> list[tuple[Path, Path]]:
    """Writes `out` whole or not at all. Returns each group's prompt and pile."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise LoopError(f"{out} is not an empty folder, so nothing was written")
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    written = []
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        draft = Path(scratch, "export")
        draft.mkdir(0o700)
        for number, group in enumerate(groups, 1):
            prompt, pile = Path(f"{number}/prompt.md"), Path(f"{number}/pile.jsonl")
            rows = (
                json.dumps({"request_id": request, column: text}, ensure_ascii=False) + "\n"
                for text, request in group.first_requests.items()
            )
            (draft / prompt.parent).mkdir()
            (draft / prompt).write_bytes(group.system.encode(errors="replace"))
            (draft / pile).write_bytes("".join(rows).encode(errors="replace"))
            written.append((out / prompt, out / pile))
        if target.exists():
            for folder in draft.iterdir():
                folder.rename(target / folder.name)
        else:
            draft.rename(target)
    return written


def _payloads(entry: Entry) -> Iterator[dict[str, Any]]:
    """One for a plain request, and one for each request in a batch."""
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
            yield from _objects([request.get("params") for request in _objects(batch)])
        case dict():
            yield payload


def _read_call(payload: dict[str, Any]) -> ModelCall:
    """From Anthropic's Messages, or OpenAI's Chat Completions or Responses."""
    turns = payload.get("messages") or payload.get("input")
    messages = [{"role": "user", "content": turns}] if isinstance(turns, str) else _objects(turns)
    instructions = [payload.get("system"), payload.get("instructions")]
    instructions += [m.get("content") for m in messages if m.get("role") in _INSTRUCTING_ROLES]
    said = [message.get("content") for message in messages if message.get("role") == "user"]
    return ModelCall(
        system="\n\n".join(filter(None, map(_text, instructions))),
        # Earlier turns are examples, or inputs that an earlier request already gave.
        user=_text(said[-1]) if said else "",
        model=str(payload.get("model", "")),
    )


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    texts = (block.get("text") for block in _objects(content))
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
