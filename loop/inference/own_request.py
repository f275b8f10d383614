"""Puts a prompt, examples and a row into the request that the application sends."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from loop.models.messages import Turn
from loop.placeholders import fill, fill_all, placeholders
from loop.request_forms import (
    SYSTEM_ROLES,
    Body,
    forced_tool,
    prose_in,
    texts_in,
    turns_key,
    turns_of,
    with_text,
)
from loop.runlog.setup import RequestBody


class OwnRequest:
    def __init__(self, request: RequestBody, columns: Sequence[str]) -> None:
        self._request = request
        self._slots = [
            path for path, text in texts_in(request.body) if placeholders(text) & {*columns}
        ]
        turns = turns_of(request.body)
        holding = (at for at, turn in enumerate(turns) if placeholders(turn) & {*columns})
        self._row_turn = next(holding, None)
        is_in_turns = all(path[0] == turns_key(request.body) for path in self._slots)
        self.takes_example_turns = (
            is_in_turns
            and self._row_turn is not None
            and turns[self._row_turn].get("role") == "user"
        )

    def body(
        self,
        prompt: str,
        fields: Mapping[str, str],
        examples: Sequence[tuple[Mapping[str, str], str]] = (),
    ) -> Body:
        """`prompt` is already filled in. Each example is a row's texts and the reply to it."""
        body: Body = with_text(self._request.body, tuple(self._request.instructions), prompt)
        for path, text in texts_in(self._request.body):
            if path in self._slots:
                body = with_text(body, path, fill(text, fields))
        if not examples:
            return body
        asking = [
            turn
            for turn in turns_of(self._request.body)[self._row_turn :]
            if turn.get("role") == "user"
        ]
        added = [
            turn
            for number, (texts, reply) in enumerate(examples, 1)
            for turn in (
                *_unmarked(fill_all(asking, texts)),
                *self._answer(reply, f"example_{number}"),
            )
        ]
        turns = turns_of(body)
        return body | {
            turns_key(body): [*turns[: self._row_turn], *added, *turns[self._row_turn :]]
        }

    def _answer(self, reply: str, call_id: str) -> list[Body]:
        """The turns that give this reply: as text, or through the tool that must be called."""
        if (tool := forced_tool(self._request.body)) is None:
            return [{"role": "assistant", "content": reply}]
        name, done = tool["name"], "Recorded."
        if self._request.form == "messages":
            call = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(reply)}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": done}
            return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        if self._request.form == "chat":
            call = {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": reply},
            }
            return [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": done},
            ]
        return [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": reply},
            {"type": "function_call_output", "call_id": call_id, "output": done},
        ]


def conversation(body: Body) -> tuple[str, list[Turn]]:
    """The system text and the turns, for a model that takes no such body. Tool calls are JSON."""
    system = [text for key in ("system", "instructions") for _, text in prose_in(body.get(key))]
    turns: list[Turn] = []
    for turn in turns_of(body):
        texts = [text for _, text in prose_in(turn.get("content"))]
        if turn.get("role") in SYSTEM_ROLES:
            system += texts
        elif turn.get("role") == "user" and texts:
            earlier = [turns.pop().text] if turns and turns[-1].role == "user" else []
            turns.append(Turn("user", "\n\n".join([*earlier, *texts])))
        elif turn.get("role") not in ("user", "tool") and (said := _tool_arguments(turn) or texts):
            turns.append(Turn("assistant", "\n\n".join(said)))
    while turns and turns[-1].role == "assistant":  # The opening of a reply, written in advance.
        turns.pop()
    return "\n\n".join(system), turns or [Turn("user", "")]


def _tool_arguments(turn: Body) -> list[str]:
    content = turn.get("content")
    blocks = [each for each in content if "input" in each] if isinstance(content, list) else []
    as_text = [text for path, text in texts_in(turn) if path[-1] == "arguments"]
    return [json.dumps(block["input"], ensure_ascii=False) for block in blocks] or as_text


def _unmarked(value: Any) -> Any:
    """A request may hold only a few marks for the prompt cache, so copies of a turn get none."""
    if isinstance(value, dict):
        return {key: _unmarked(part) for key, part in value.items() if key != "cache_control"}
    return [*map(_unmarked, value)] if isinstance(value, list) else value
