"""Builds up a search from the events that GEPA sends to a callback."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loop.importing.records import edit_summary
from loop.importing.search import GEPA, ImportedCandidate, ImportedSearch
from loop.runlog.records import Rejection

Event = Mapping[str, Any]


@dataclass(frozen=True)
class _Reflection:
    texts: dict[str, str]
    """The parts that it rewrote."""
    request: str | None
    rationale: str | None


class GepaEvents:
    """A round may hold several proposals. GEPA reports each stage of them in the same order."""

    def __init__(self) -> None:
        self.search = ImportedSearch(GEPA, [])
        self._train_ids: set[Any] = set()
        self._feedback: list[str] = []
        self._reflections: list[_Reflection] = []
        self._proposed: list[ImportedCandidate] = []
        self._reasons: list[str] = []

    def begin_round(self, event: Event) -> None:
        loader = event["trainset_loader"]
        if new := [name for name in loader.all_ids() if name not in self._train_ids]:
            self._train_ids.update(new)
            self.search.examples += loader.fetch(new)
        self.take_candidates(event["state"])

    def read_feedback(self, event: Event) -> None:
        records = (record for own in event["reflective_dataset"].values() for record in own)
        remarks = dict.fromkeys(str(each["Feedback"]) for each in records if each.get("Feedback"))
        self._feedback.append("\n".join(f"- {remark}" for remark in remarks))

    def reflect(self, event: Event) -> None:
        texts = dict(event["new_instructions"])
        prompts = [x if isinstance(x, str) else json.dumps(x) for x in event["prompts"].values()]
        replies = [_around(reply, texts.get(x, "")) for x, reply in event["raw_lm_outputs"].items()]
        rationale = "\n\n".join(filter(None, replies))
        # Of several proposals, one that gave no text would put the rest out of step.
        if not rationale and len(self._feedback) == 1 and self._feedback[0]:
            rationale = f"The proposer gave no reasons. It had this feedback:\n{self._feedback[0]}"
        request = "\n\n".join(prompts)
        self._reflections.append(_Reflection(texts, request or None, rationale or None))

    def evaluate(self, event: Event) -> None:
        if event["candidate_idx"] is not None:
            return
        parents = list(event["parent_ids"])
        if len(parents) == 1 and self._reflections:
            reflection = self._reflections.pop(0)
            parts = self.search.candidates[parents[0]].parts | reflection.texts
            self._proposed.append(
                ImportedCandidate(
                    parts, parents, request=reflection.request, rationale=reflection.rationale
                )
            )

    def merge(self, event: Event) -> None:
        parts, parents = dict(event["merged_candidate"]), list(event["parent_ids"])
        self._proposed.append(ImportedCandidate(parts, parents))

    def reject(self, event: Event) -> None:
        self._reasons.append(str(event["reason"]))

    def take_candidates(self, state: Any) -> None:
        """From GEPA's own state, which also has those of a run that it has resumed."""
        search, accepted = self.search, []
        for at in range(len(search.candidates), len(state.program_candidates)):
            parts = {name: str(text) for name, text in state.program_candidates[at].items()}
            candidate = next((x for x in self._proposed if x.parts == parts), None)
            if candidate:
                self._proposed.remove(candidate)
            candidate = candidate or ImportedCandidate(parts)
            candidate.parents = [x for x in state.parent_program_for_candidate[at] if x is not None]
            candidate.set_scores(state.prog_candidate_val_subscores[at])
            accepted.append(candidate)
        search.rejected += map(self._rejection, self._proposed)
        if accepted:
            accepted[0].rejected, search.rejected = search.rejected, []
        search.candidates += accepted
        self._feedback, self._reflections, self._proposed, self._reasons = [], [], [], []

    def _rejection(self, lost: ImportedCandidate) -> Rejection:
        return Rejection(
            reason=self._reasons.pop(0) if self._reasons else "GEPA did not keep it",
            stage="race",
            prompt=lost.prompt,
            edit_summary=edit_summary(lost, self.search.candidates[lost.parents[0]]),
            proposer_request=lost.request,
        )


def _around(reply: str, instruction: str) -> str:
    """A reflection's own words, without the new text in its fence."""
    before, _, after = reply.partition(instruction) if instruction else (reply, "", "")
    opening = before.rpartition("```")[0] if "```" in before else before
    closing = after.partition("```")[2] if "```" in after else after
    return f"{opening.strip()}\n{closing.strip()}".strip()
