"""A language model as the proposer."""

from collections.abc import Sequence
from typing import Any

from loop.models.client import Client
from loop.models.messages import Reply, Request
from loop.optimize.feedback import Feedback
from loop.optimize.proposers import NoProposal, Proposal
from loop.optimize.proposers.answers import FIELDS, proposal_in
from loop.optimize.proposers.instructions import render_request

_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in FIELDS},
    "required": list(FIELDS),
    "additionalProperties": False,
}
_SCHEMA_WITH_EXAMPLES = _SCHEMA | {
    "properties": _SCHEMA["properties"]
    | {"examples": {"type": "array", "items": {"type": "string"}}},
    "required": [*FIELDS, "examples"],
}
_RATIONALE_TOKENS = 600
_MOST_OUTPUT_TOKENS = 32_000


class LanguageModelProposer:
    def __init__(self, client: Client) -> None:
        self._client = client

    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        return [
            _read(reply) for reply in self._client.complete([*map(proposal_request, feedbacks)])
        ]


def proposal_request(feedback: Feedback) -> Request:
    bytes_per_char = len(feedback.prompt.encode()) / len(feedback.prompt)
    room = int(feedback.brief.constraints.max_chars * bytes_per_char / 3) + _RATIONALE_TOKENS
    limit = min(room, _MOST_OUTPUT_TOKENS)
    schema = _SCHEMA_WITH_EXAMPLES if feedback.brief.examples else _SCHEMA
    return Request("", render_request(feedback), limit, schema, sample=feedback.draw)


def _read(reply: Reply) -> Proposal | NoProposal:
    if reply.finish == "refused":
        return NoProposal("the model refused")
    if reply.finish == "truncated":
        return NoProposal("the reply was truncated; keep the prompt and the rationale shorter")
    if reply.finish != "complete":
        return NoProposal(f"the request got no usable reply ({reply.finish.replace('_', ' ')})")
    return proposal_in(reply.text)
