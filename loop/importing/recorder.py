"""Records a GEPA search as it runs, from the events that GEPA sends to a callback."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.importing.measuring import (
    _target,
    edit_summary,
    first_record,
    held_out,
    iterations_of,
    measure_and_write,
    own_draft,
)
from loop.importing.search import GEPA, ImportedCandidate, ImportedSearch, Seen, examples_in
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.session import Session
from loop.models.resolution import ModelSpec
from loop.options import AnyPath
from loop.outputs import check_output
from loop.redaction import redact
from loop.runlog.journal import unused_log_path, write_log
from loop.runlog.records import Rejection, RunMetadata

Event = Mapping[str, Any]


@dataclass(frozen=True)
class _Reflection:
    """One proposal of GEPA's reflection model."""

    texts: dict[str, str]
    """The parts of the prompt that it rewrote."""
    request: str | None
    rationale: str | None


class GepaEvents:
    """Builds up a search from GEPA's events.

    A round may hold several proposals. GEPA reports each stage of them in the same order.
    """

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
        replies = [
            _without_instruction(reply, texts.get(x, ""))
            for x, reply in event["raw_lm_outputs"].items()
        ]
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
        """Add the new candidates in GEPA's state, which also has those of a resumed run."""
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


def _without_instruction(reply: str, instruction: str) -> str:
    """Return a reflection's own words, without the new text in its code fence."""
    before, _, after = reply.partition(instruction) if instruction else (reply, "", "")
    opening = before.rpartition("```")[0] if "```" in before else before
    closing = after.partition("```")[2] if "```" in after else after
    return f"{opening.strip()}\n{closing.strip()}".strip()


class GepaRecorder:
    """A callback for `gepa.optimize` and `dspy.GEPA`, which writes their search to `log`.

    It makes no call until the search ends, and then scores the seed and the winner on the task's
    held-out rows with `model`. GEPA shows a callback its training rows but not its validation
    rows, so give those as `seen`, to keep them out of the verdict too.
    """

    def __init__(
        self,
        task: AnyPath,
        *,
        model: ModelSpec | None = None,
        seen: Seen | None = None,
        out: AnyPath | None = None,
        on_event: OnEvent | None = None,
        **limits: Any,
    ) -> None:
        self._limits, self._callbacks = CallLimits.parse(**limits), Callbacks(on_event)
        self._target = target = _target(task, model)
        self.log = Path(out) if out else unused_log_path(f"{target.task.spec.name}-GEPA")
        self._events = GepaEvents()
        self._search = self._events.search
        if seen is not None:
            self._search.examples += examples_in(seen, target.task)
            self._search.knows_examples = True
        self._named = len(self._search.examples)
        self._metadata: RunMetadata
        self._described: int | None = None
        self._written = 0
        self._failure: Exception | None = None
        self._is_finished = False
        self._sizes = 0, 0
        # A missing key or a taken name is an error now, before GEPA has spent anything.
        check_output(self.log)
        with Session(self._limits) as session:
            session.open(Predictor.of(target.task.setup, target.model, target.task.prompt))

    def finish(self) -> Path:
        """Returns the finished log, or raises the failure that GEPA would have hidden.

        After a search that was cut short, or a pass that failed, it does what is left to do.
        """
        if self._failure:
            raise LoopError(redact(f"the search was not recorded: {self._failure!r}"))
        if not self._search.candidates:
            raise LoopError("GEPA has reported no candidate; is this recorder in its callbacks?")
        # A resumed search whose budget is spent starts no round, and so shows no training row.
        if len(self._search.examples) - self._named < self._sizes[0]:
            self._search.fewest_examples = sum(self._sizes)
        if not self._is_finished:
            measure_and_write(self.log, self._search, self._target, self._limits, self._callbacks)
            self._is_finished = True
        return self.log

    def parts(self, prompt: str) -> dict[str, str]:
        """Return a prompt's named parts, for a `model` function that runs a program of several."""
        for candidate in self._search.candidates:
            if candidate.prompt == prompt:
                return dict(candidate.parts)
        raise LoopError("this is not the prompt of any candidate that was recorded")

    def on_optimization_start(self, event: Event) -> None:
        self._record(self._begin, event)

    def on_iteration_start(self, event: Event) -> None:
        self._record(self._events.begin_round, event)
        self._update_draft()

    def on_proposal_start(self, event: Event) -> None:
        self._record(self._events.read_feedback, event)

    def on_proposal_end(self, event: Event) -> None:
        self._record(self._events.reflect, event)

    def on_evaluation_start(self, event: Event) -> None:
        self._record(self._events.evaluate, event)

    def on_merge_attempted(self, event: Event) -> None:
        self._record(self._events.merge, event)

    def on_candidate_rejected(self, event: Event) -> None:
        self._record(self._events.reject, event)

    on_merge_rejected = on_candidate_rejected

    def on_iteration_end(self, event: Event) -> None:
        self._record(lambda given: self._events.take_candidates(given["state"]), event)
        self._update_draft()

    def on_optimization_end(self, event: Event) -> None:
        self._record(self._end, event)
        self._update_draft()
        if not self._failure:
            self._warn_on_error(self.finish, "has no verdict yet; finish() tries again")

    def _begin(self, event: Event) -> None:
        if self._search.candidates:
            raise LoopError("a recorder records one search; make another for the next")
        if self._named < event["valset_size"]:
            self._search.knows_examples = False
        self._sizes = event["trainset_size"], event["valset_size"]

    def _end(self, event: Event) -> None:
        self._events.take_candidates(event["final_state"])
        self._search.winner = event["best_candidate_idx"]

    def _record(self, take: Callable[[Event], None], event: Event) -> None:
        if not self._failure:
            self._failure = self._warn_on_error(lambda: take(event), "will not hold this search")

    def _update_draft(self) -> None:
        """Write the search so far, so that a page can follow it."""
        if not self._failure and self._written < len(self._search.candidates):
            self._written = len(self._search.candidates)
            self._warn_on_error(self._write_draft, "is not up to date")

    def _write_draft(self) -> None:
        examples = len(self._search.examples)
        is_new = self._described != examples
        if is_new:
            self._metadata = first_record(self._search, self._target)
            self._described = examples
        metadata = self._metadata
        steps = iterations_of(self._search, metadata, {})
        write_log(self.log, [metadata, *steps], replaces=own_draft(self._target))
        if is_new:
            self._warn_on_error(lambda: held_out(metadata), "will have no verdict")

    def _warn_on_error(self, work: Callable[[], object], outcome: str) -> Exception | None:
        """Do some work and warn of any error, since GEPA's own logger may be silent."""
        try:
            work()
        except Exception as error:
            self._callbacks.warn(redact(f"GepaRecorder: {self.log} {outcome}: {error}"))
            return error
        return None
