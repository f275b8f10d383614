"""`import_run` and `GepaRecorder`: a verdict and a replay for another optimizer's run.

Both take a run's limits as keywords, which hold for the pass over the held-out rows.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loop.api.runs import unused_log_path
from loop.api.tasks import AnyPath
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.importing.gepa_events import Event, GepaEvents
from loop.importing.measuring import measure_and_write, own_draft
from loop.importing.records import (
    ImportTarget,
    first_record,
    held_out,
    iterations_of,
    split_as_usual,
)
from loop.importing.seen import Seen, examples_in
from loop.importing.sources import read_search
from loop.inference.limits import CallLimits
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.models.resolution import ModelSpec, resolve_model
from loop.outputs import check_output
from loop.redaction import redact
from loop.runlog.records import RunMetadata
from loop.runlog.whole import write_log
from loop.task.default_model import default_model


def import_run(
    source: AnyPath | object,
    task: AnyPath,
    *,
    model: ModelSpec | None = None,
    seen: Seen | None = None,
    out: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> Path:
    """Scores a finished run's seed and winner on the task's held-out rows, and returns its log.

    `source` is a GEPA result or a DSPy program, or its JSON file, or a GEPA run folder. `seen` is
    every row that the optimizer trained or validated on: tables, or the examples themselves.
    """
    spending, target = CallLimits.parse(**limits), _target(task, model)
    search = read_search(source, target.task.prompt)
    if seen is not None:
        search.examples += examples_in(seen, target.task)
        search.knows_examples = True
    path = Path(out) if out else unused_log_path(f"{target.task.spec.name}-{search.optimizer}")
    measure_and_write(path, search, target, spending, Callbacks(on_event, cancel))
    return path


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
        # A missing key or a taken name is an error now, before GEPA has spent anything.
        check_output(self.log)
        with Session(self._limits) as session:
            template = RequestTemplate(target.task.setup)
            session.open(Predictor(target.model, template, target.task.prompt))

    def finish(self) -> Path:
        """Returns the finished log, or raises the failure that GEPA would have hidden.

        After a search that was cut short, or a pass that failed, it does what is left to do.
        """
        if self._failure:
            raise LoopError(redact(f"the search was not recorded: {self._failure!r}"))
        if not self._search.candidates:
            raise LoopError("GEPA has reported no candidate; is this recorder in its callbacks?")
        if not self._is_finished:
            measure_and_write(self.log, self._search, self._target, self._limits, self._callbacks)
            self._is_finished = True
        return self.log

    def parts(self, prompt: str) -> dict[str, str]:
        """The named parts of a prompt, for a `model` function that runs a program of several."""
        for candidate in self._search.candidates:
            if candidate.prompt == prompt:
                return dict(candidate.parts)
        raise LoopError("this is not the prompt of any candidate that was recorded")

    def on_optimization_start(self, event: Event) -> None:
        self._record(self._begin, event)

    def on_iteration_start(self, event: Event) -> None:
        self._record(self._events.begin_round, event)
        self._show()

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
        self._show()

    def on_optimization_end(self, event: Event) -> None:
        self._record(self._end, event)
        self._show()
        if not self._failure:
            self._reporting(self.finish, "has no verdict yet; finish() tries again")

    def _begin(self, event: Event) -> None:
        if self._search.candidates:
            raise LoopError("a recorder records one search; make another for the next")
        if self._named < event["valset_size"]:
            self._search.knows_examples = False

    def _end(self, event: Event) -> None:
        self._events.take_candidates(event["final_state"])
        self._search.winner = event["best_candidate_idx"]

    def _record(self, take: Callable[[Event], None], event: Event) -> None:
        if not self._failure:
            self._failure = self._reporting(lambda: take(event), "will not hold this search")

    def _show(self) -> None:
        """Writes what there is so far, so that a page can follow it."""
        if not self._failure and self._written < len(self._search.candidates):
            self._written = len(self._search.candidates)
            self._reporting(self._write_draft, "is not up to date")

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
            self._reporting(lambda: held_out(metadata), "will have no verdict")

    def _reporting(self, work: Callable[[], object], outcome: str) -> Exception | None:
        """GEPA would catch any error, and pass it to a logger that may be silent."""
        try:
            work()
        except Exception as error:
            self._callbacks.warn(redact(f"GepaRecorder: {self.log} {outcome}: {error}"))
            return error
        return None


def _target(task: AnyPath, model: ModelSpec | None) -> ImportTarget:
    folder, loaded = split_as_usual(Path(task))
    texts = (x for row in loaded.rows["A"] for x in row.fields.values() or [row.text])
    return ImportTarget(folder, loaded, resolve_model(model or default_model(texts)))
