"""Reads a proposer's answer, whichever way it came."""

from collections.abc import Mapping
from typing import Any

from loop.axes.reply_parser import json_objects
from loop.optimize.proposers import NoProposal, Proposal

FIELDS = ("revised_prompt", "rationale", "edit_summary")


def proposal_in(text: str) -> Proposal | NoProposal:
    """With or without prose and fences. Of several, the last stands."""
    if not (objects := json_objects(text)):
        return NoProposal("the reply is not a JSON object")
    return proposal_of(next((each for each in objects[::-1] if FIELDS[0] in each), objects[-1]))


def proposal_of(fields: Mapping[str, Any]) -> Proposal | NoProposal:
    ids = fields.get("examples")
    if ids is not None and not (
        isinstance(ids, list | tuple) and all(isinstance(x, str | int) for x in ids)
    ):
        return NoProposal("the reply's examples are not a list of ids")
    if missing := [name for name in FIELDS if not isinstance(fields.get(name), str)]:
        return NoProposal(f"the reply lacks {', '.join(missing)}, as text")
    prompt, rationale, summary = (_encodable(fields[name]) for name in FIELDS)
    examples = None if ids is None else tuple(_encodable(str(name)) for name in ids)
    return Proposal(prompt, rationale, " ".join(summary.split()), examples)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
