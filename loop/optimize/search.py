"""One round's search proposes, checks, merges and races the next prompt. It sees only A."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import combinations
from math import ceil
from typing import Literal

from loop.optimize.feedback import TOO_LONG, Feedback, NoProposal, Proposal, Proposer
from loop.optimize.guards import Guards, PromptVersion
from loop.optimize.proposers.examples import own_examples
from loop.optimize.proposers.instructions import listed_rows, render_request
from loop.optimize.scoring import SuccessiveHalving
from loop.optimize.settings import first_sample
from loop.runlog.records import Failure, Rejection

# The parent's lines from one index up to another, and what replaces them.
_Hunk = tuple[int, int, tuple[str, ...]]


def merge_edits(parent: str, first: str, second: str) -> str | None:
    """Combines two edits line by line, or returns `None` if they rewrite the same lines."""
    lines = parent.split("\n")
    hunks = dict.fromkeys(_hunks(lines, first) + _hunks(lines, second))
    merged: list[str] = []
    at = 0
    for start, end, replacement in sorted(hunks, key=lambda hunk: hunk[:2]):
        if start < at:
            return None
        merged += [*lines[at:start], *replacement]
        at = end
    return "\n".join(merged + lines[at:])


def _hunks(lines: list[str], revised: str) -> list[_Hunk]:
    after = revised.split("\n")
    changes = SequenceMatcher(None, lines, after, autojunk=False).get_opcodes()
    return [(a, b, tuple(after[c:d])) for kind, a, b, c, d in changes if kind != "equal"]


@dataclass(frozen=True)
class Candidate:
    proposal: Proposal
    failures_read: list[Failure]
    request: str
    rows_listed: int

    @property
    def version(self) -> PromptVersion:
        return PromptVersion(self.proposal.prompt, self.proposal.examples or ())


@dataclass
class Search:
    proposer: Proposer
    guards: Guards
    halving: SuccessiveHalving
    briefing: Feedback
    """Every proposal of the round is told this, and gets its own sample of the failures."""
    tried: set[PromptVersion]
    rejections: list[Rejection] = field(default_factory=list)
    _pending: dict[PromptVersion, Candidate] = field(default_factory=dict)

    def run(self, candidates: int, attempts: int, salt: str) -> Candidate | None:
        for attempt in range(attempts):
            if not self._pending:
                self._propose([f"{salt}:{attempt}:{number}" for number in range(candidates)])
        if not self._pending:
            return None
        if len(self._pending) > 1:
            self._try_merge()
        winner, losers = self.halving.run(list(self._pending))
        for version, candidate in self._pending.items():
            if version != winner:
                self._reject(candidate, "race", losers[version])
        return self._pending[winner]

    def _propose(self, salts: Sequence[str]) -> None:
        feedbacks = [self._feedback(salt, len(salts)) for salt in salts]
        for feedback, outcome in zip(feedbacks, self.proposer.propose(feedbacks), strict=True):
            request = render_request(feedback)
            if isinstance(outcome, NoProposal):
                rejection = Rejection(
                    reason=outcome.reason, stage="reply", proposer_request=request
                )
                self.rejections.append(rejection)
            else:
                read = [example.as_failure() for example in feedback.failures]
                proposal = with_examples(outcome, self.briefing)
                self._admit(Candidate(proposal, read, request, len(listed_rows(feedback))))

    def _feedback(self, salt: str, candidates: int) -> Feedback:
        draw = int.from_bytes(hashlib.sha256(salt.encode()).digest()[:6])
        limit = self.briefing.brief.failures_shown
        if self.rejections:
            # Where all the failures fit, only leaving some out makes a retry differ.
            limit = min(limit, ceil(len(self.briefing.wrong) * 2 / 3))
        reasons = list(dict.fromkeys(rejection.reason for rejection in self.rejections))
        # The requests of one attempt are sent together, and count as one.
        too_long = sum(each.reason == TOO_LONG for each in self.rejections) / candidates
        return replace(
            self.briefing.sampled(limit, draw),
            rejections=[reason for reason in reasons if reason != TOO_LONG],
            times_too_long=self.briefing.times_too_long + ceil(too_long),
        )

    def _admit(self, candidate: Candidate) -> None:
        tried = self.tried | self._pending.keys()
        if reason := self.guards.violation(self.briefing.version, candidate.version, tried):
            self._reject(candidate, "guard", reason)
        else:
            self._pending[candidate.version] = candidate

    def _try_merge(self) -> None:
        """Enters the best pair of edits that help different labels and do not collide."""
        ranked = self.halving.ranked(list(self._pending), first_sample(len(self.halving.a_rows)))
        helped = {version: self.halving.labels_helped(version) for version in ranked}
        for first, second in combinations(ranked, 2):
            complement = helped[first] - helped[second] and helped[second] - helped[first]
            if complement and first.examples == second.examples:
                merged = merge_edits(self.briefing.prompt, first.prompt, second.prompt)
                if merged and len(merged) <= self.guards.constraints.max_chars:
                    self._admit(_merged(merged, self._pending[first], self._pending[second]))
                    return

    def _reject(self, candidate: Candidate, stage: Literal["guard", "race"], reason: str) -> None:
        self.rejections.append(
            Rejection(
                reason=reason,
                stage=stage,
                prompt=candidate.proposal.prompt,
                examples=list(candidate.version.examples),
                edit_summary=candidate.proposal.summary,
                proposer_request=candidate.request,
            )
        )


def with_examples(proposal: Proposal, briefing: Feedback) -> Proposal:
    """Gives a proposal that names no examples its parent's, or the loop's if the run wants some."""
    if proposal.examples is not None:
        return proposal
    examples = () if briefing.brief.examples == 0 else briefing.version.examples
    if briefing.brief.examples and not examples:
        examples = own_examples(briefing)
    return replace(proposal, examples=examples)


def _merged(prompt: str, first: Candidate, second: Candidate) -> Candidate:
    one, other = first.proposal, second.proposal
    rationale = (
        f"{one.rationale}\n\nIt was merged with another candidate, which helped other labels on a "
        f"sample of A ({other.summary}). That one's request is with the rejected proposals."
    )
    return replace(
        first,
        proposal=Proposal(
            prompt, rationale, f"{one.summary}, and merged in a second edit", one.examples
        ),
    )
