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
    if missing := [name for name in FIELDS if not isinstance(fields.get(name), str)]:
        return NoProposal(f"the reply lacks {', '.join(missing)}, as text")
    prompt, rationale, summary = (fields[name].encode(errors="replace").decode() for name in FIELDS)
    return Proposal(prompt, rationale, " ".join(summary.split()))
