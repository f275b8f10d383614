"""An agent, a command or a function as the proposer. Each answer is logged before it is used."""

from collections.abc import Callable, Sequence

from loop.optimize.feedback import Feedback
from loop.optimize.proposers import NoProposal, Proposal
from loop.optimize.proposers.instructions import render_request
from loop.runlog.records import OutsideProposal

# From a request's text to its answer.
Respond = Callable[[str], Proposal | NoProposal]


class AwaitingProposal(Exception):
    """Nothing can go on until an agent answers this request."""

    def __init__(self, request: str) -> None:
        self.request = request


def wait_for_agent(request: str) -> Proposal:
    raise AwaitingProposal(request)


class OutsideProposer:
    """A round that is taken up again asks the same questions, and gets its logged answers."""

    def __init__(
        self,
        respond: Respond,
        logged: Sequence[OutsideProposal],
        log: Callable[[OutsideProposal], None],
    ) -> None:
        self._respond = respond
        self._unused = list(logged)
        self._log = log

    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        return [self._answer(feedback) for feedback in feedbacks]

    def _answer(self, feedback: Feedback) -> Proposal | NoProposal:
        iteration = len(feedback.earlier_edits) + 1
        self._unused = [record for record in self._unused if record.iteration == iteration]
        if self._unused:
            record = self._unused.pop(0)
        else:
            record = record_of(self._respond(render_request(feedback)), iteration)
            self._log(record)
        if record.problem:
            return NoProposal(record.problem)
        examples = None if record.examples is None else tuple(record.examples)
        return Proposal(record.revised_prompt, record.rationale, record.edit_summary, examples)


def record_of(answer: Proposal | NoProposal, iteration: int) -> OutsideProposal:
    if isinstance(answer, NoProposal):
        return OutsideProposal(iteration=iteration, problem=answer.reason)
    return OutsideProposal(
        iteration=iteration,
        revised_prompt=answer.prompt,
        rationale=answer.rationale,
        edit_summary=answer.summary,
        examples=None if answer.examples is None else list(answer.examples),
    )
