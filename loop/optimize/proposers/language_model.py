"""A language model as the proposer."""

from collections.abc import Sequence

from loop.classifiers import json_object
from loop.models.client import Client
from loop.models.messages import Reply, Request
from loop.optimize.feedback import Feedback
from loop.optimize.proposers import NoProposal, Proposal
from loop.optimize.proposers.instructions import render_request

_FIELDS = ("revised_prompt", "rationale", "edit_summary")
_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in _FIELDS},
    "required": list(_FIELDS),
    "additionalProperties": False,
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
    room = int(feedback.constraints.max_chars * bytes_per_char / 3) + _RATIONALE_TOKENS
    limit = min(room, _MOST_OUTPUT_TOKENS)
    return Request("", render_request(feedback), limit, _SCHEMA, sample=feedback.draw)


def _read(reply: Reply) -> Proposal | NoProposal:
    if reply.finish == "refused":
        return NoProposal("the model refused")
    if reply.finish == "truncated":
        return NoProposal("the reply was truncated; keep the prompt and the rationale shorter")
    if (fields := json_object(reply.text)) is None:
        return NoProposal("the reply is not a JSON object")
    if missing := [name for name in _FIELDS if not isinstance(fields.get(name), str)]:
        return NoProposal(f"the reply lacks {', '.join(missing)}")
    summary = " ".join(fields["edit_summary"].split())
    return Proposal(fields["revised_prompt"], fields["rationale"], summary)
