"""`trim` cuts the parts of a classifier that B can do without, and judges what is left on C.

Its log is a run whose baseline is the untrimmed classifier, and whose edits only remove. So every
command that takes a run's log takes this one. `loop.reports.trims` makes its decisions.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count as numbers
from math import ceil, log2
from pathlib import Path
from typing import Annotated, Any

from loop.axes.axis import labels_in
from loop.comparisons.asking import checked_margin
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits, Estimate
from loop.inference.model_changes import MOST_CALLS
from loop.inference.scoring import LoggedAnswers, judged_by, logged_probabilities
from loop.inference.seen_rows import remember
from loop.inference.session import Session
from loop.inference.sources import LogOrIteration, LogSource, read_log_source
from loop.metrics.objectives import round_score
from loop.models.budget import Amount, BudgetReached, worst_case
from loop.models.model import LanguageModel, Model
from loop.models.resolution import ModelSpec, OwnModel
from loop.optimize.clauses import Outline
from loop.optimize.engine import require_same_form
from loop.optimize.status import TrimResult, trim_result
from loop.options import LogBeside, Option, takes
from loop.outputs import check_output
from loop.reports.calibration import fitted_rule, with_abstention
from loop.reports.headlines import earlier_loss
from loop.reports.kinds import require_intact
from loop.reports.trims import (
    DONE_SIGNAL,
    Bisection,
    Group,
    cut_of,
    loss_of,
)
from loop.runlog.decisions import total_cost
from loop.runlog.derived import build_iteration, build_summary, now
from loop.runlog.journal import Journal
from loop.runlog.prompts import prompt_length
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import (
    SPLITS,
    Budgets,
    Cut,
    Item,
    Iteration,
    RunMetadata,
    RunResumed,
    Split,
    Trim,
)
from loop.ship.calibrate import continued_metadata
from loop.text import count

DEFAULT_MARGIN = 0.01
# Each doubling of the parts allows this many more trials.
_TRIALS_PER_DOUBLING = 10
# A pass may take more than its share of the baseline's bill, as when a prompt cache has expired.
_HEADROOM = 1.25
_BUDGETS = {"token_budget", "cost_budget"}


@takes(CallLimits)
def trim(
    log: LogOrIteration,
    *,
    margin: Annotated[
        float, Option("The largest loss on B that all the cuts together may cause.", "F")
    ] = DEFAULT_MARGIN,
    max_iterations: Annotated[
        int | None, Option("The most trials. Default: 10 for each doubling of the parts.", "N")
    ] = None,
    model: OwnModel = None,
    out: LogBeside = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> TrimResult:
    """Cut the clauses and examples that a run's winner can do without, and judge the rest on C.

    It removes them in groups, and a removal stays if B loses no more than `margin` against the
    untrimmed classifier. The result is a new log. The same call takes up a trim that was cut short.
    """
    spending, margin = CallLimits.parse(**limits), checked_margin(margin) or 0
    if max_iterations is not None and max_iterations < 1:
        raise LoopError(f"--max-iterations is at least 1, and not {max_iterations}")
    source = read_log_source(log)
    run = _require_trimmable(source)
    opened = logged.run_model(run, model)
    logged.require_known_request(run, opened)
    metadata = _first_record(source, opened, margin, max_iterations, spending)
    path, earlier = _destination(metadata, run.path, Path(out) if out else None)
    cap = metadata.iteration_cap
    if earlier:
        metadata, cap = earlier.metadata, max_iterations or earlier.budgets.iteration_cap
    _Trimmer(path, metadata, opened, spending, cap, Callbacks(on_event, cancel), earlier).run()
    return trim_result(read_log(path))


def resume_trim(
    log: RunLog,
    model: ModelSpec | None,
    same_classifier: bool,
    changes: dict[str, Any],
    callbacks: Callbacks,
) -> None:
    changes = {name: value for name, value in changes.items() if value is not None}
    cap = changes.pop("max_iterations", log.budgets.iteration_cap)
    if fixed := changes.keys() - CallLimits.model_fields.keys():
        raise LoopError(f"a trim has no {', '.join(sorted(fixed))}")
    if not _can_go_on(log):
        return callbacks.notice("this trim has finished")
    kept = log.budgets.model_dump(include=_BUDGETS)
    kept |= log.metadata.model_dump(include={"batch", "concurrency"}, exclude_none=True)
    limits = CallLimits.parse(**kept | changes)
    limits = limits.model_copy(update={"token_budget": (kept | changes)["token_budget"]})
    opened = logged.run_model(log, model)
    if opened.fingerprint != log.fingerprint and not same_classifier:
        raise LoopError(
            f"{opened.name} is not the classifier that this trim began with. If it is the same, "
            "say so with --same-classifier (same_classifier=True)"
        )
    return _Trimmer(log.path, log.metadata, opened, limits, cap, callbacks, log).run()


def _require_trimmable(source: LogSource) -> RunLog:
    run = require_intact(source.log)
    logged.require_classifier(run)
    if run.summary is None:
        raise LoopError(f"{run.path} is unfinished; `loop resume` continues it")
    if run.metadata.rows is None or run.dialect.subject != "prompt":
        raise LoopError(f"{run.path} holds no rows or no prompt, so there is nothing to trim")
    if source.step.parts:
        raise LoopError(f"{source.name} is a program of several prompts, which cannot be run here")
    return run


def _outline(metadata: RunMetadata) -> Outline:
    axis = metadata.open_primary_axis()
    on_b = {
        label for row in metadata.scored_rows["B"] for label in labels_in(row.labels[axis.name])
    }
    examples = metadata.rows_of_a(metadata.start_examples)
    return Outline(metadata, metadata.start_prompt, examples, set(axis.labels) - on_b)


def _first_record(
    source: LogSource, model: Model, margin: float, cap: int | None, limits: CallLimits
) -> RunMetadata:
    run, rule = source.log, source.step.calibration
    metadata = continued_metadata(source)
    parts = _outline(metadata).parts
    free = sum(not part.fixed for part in parts)
    usual_cap = min(max(0, 2 * free - 1), ceil(_TRIALS_PER_DOUBLING * log2(free + 1)))
    notices = list(filter(None, [earlier_loss(run, source.iteration)]))
    if run.fingerprint not in (None, model.fingerprint):
        notices.append(f"{model.name} has changed since {source.name}, so both are measured anew")
    changes = {
        "trims": Trim(digest=run.classifier(source.iteration).digest, margin=margin, parts=parts),
        "fingerprint": model.fingerprint,
        "model_note": model.note,
        "prices": {model.name: model.price},
        "notices": notices,
        "calibrate": bool(rule and rule.bias),
        "min_accuracy": run.metadata.accuracy_to_keep,
        "iteration_cap": usual_cap if cap is None else cap,
    }
    spending = limits.model_dump(include={*_BUDGETS, "batch", "concurrency"})
    return metadata.model_copy(update=changes | spending)


def _destination(
    metadata: RunMetadata, source: Path, out: Path | None
) -> tuple[Path, RunLog | None]:
    """Returns the log to write, with what the same command left in it if that was cut short."""

    def job(first: RunMetadata) -> tuple[object, ...]:
        return first.trims, first.fingerprint, first.split_hashes, first.ancestors[-1].run_id

    endings = ("" if number == 1 else f"-{number}" for number in numbers(1))
    beside = (source.with_name(f"{source.stem}.trimmed{ending}.jsonl") for ending in endings)
    for path in [out] if out else beside:
        if not path.exists():
            check_output(path)
            return path, None
        try:
            earlier = read_log(path)
        except LoopError:
            continue
        is_same = earlier.metadata.trims and job(earlier.metadata) == job(metadata)
        if is_same and _can_go_on(earlier):
            return path, require_intact(earlier)
    raise LoopError(f"{out} already exists; choose another name for the log")


def _can_go_on(log: RunLog) -> bool:
    stop = log.summary
    return stop is None or (stop.done_signal != DONE_SIGNAL and not stop.model_changed)


@dataclass
class _Trimmer:
    """Scores the untrimmed classifier, then each trial on B, and then what is left."""

    path: Path
    metadata: RunMetadata
    model: Model
    limits: CallLimits
    cap: int | None
    callbacks: Callbacks
    earlier: RunLog | None

    def run(self) -> None:
        metadata, earlier = self.metadata, self.earlier
        self._steps = steps = list(earlier.iterations) if earlier else []
        self._outline, self._rows = _outline(metadata), metadata.scored_rows
        self._start = Predictor.of(metadata, self.model, metadata.start_prompt)
        if not metadata.trims or self._outline.parts != metadata.trims.parts:
            raise LoopError(
                f"this version splits the prompt of {self.path} otherwise; trim it anew"
            )
        self._session = Session(
            self.limits, self.callbacks, metadata.run_id or "", checkpoints=True
        )
        with self._session as session:
            session.open(self._without(()))
            session.expect(self.model, earlier.served_models if earlier else ())
            self._budgets = self._budgets_in_force()
            if earlier and earlier.summary and self._budgets == _budgets_of(earlier):
                self.callbacks.notice("this trim has stopped; only a larger budget continues it")
                return
            self._announce()
            with Journal(self.path) as self._journal:
                self._begin_writing()
                if not steps:
                    self._score(frozenset(), (), SPLITS)
                self._finish(*self._search())
        remember(read_log(self.path))

    def _search(self) -> tuple[Bisection, BudgetReached | None]:
        """Tries one group after another, for as long as a trial leaves room for the verdict."""
        search = Bisection(self.metadata, self._steps)
        # A rule belongs to its prompt, so each trial gets its own, which is fitted on A.
        has_rule = self.metadata.calibrate or self.metadata.min_accuracy
        splits = SPLITS[:2] if has_rule else SPLITS[1:2]
        while (group := search.next_group) and (self.cap is None or search.trials < self.cap):
            self._begin_step()
            trial = self._room(search.cut.union(group), len(self._items(splits)))
            verdict = self._room(search.cut, len(self._items(("A", "C"))) + MOST_CALLS)
            if refusal := self._session.meter.refusal(trial + verdict):
                return search, refusal
            search.record(self._score(search.cut, group, splits, self._steps[search.best]))
        return search, None

    def _finish(self, search: Bisection, refusal: BudgetReached | None) -> None:
        session, steps, axis = self._session, self._steps, self.metadata.primary_axis or ""
        winner = steps[search.best]
        if "C" not in winner.scores:
            winner = self._score(search.cut, (), SPLITS, winner)
        self._begin_step()
        before, after = ((step.predictions or {})["C"][axis] for step in (steps[0], winner))
        changed = session.model_change(
            replace(self._without(()), calibration=steps[0].calibration),
            replace(self._without(search.cut), calibration=winner.calibration),
            self._items(["C"]),
            (before, after),
            judged_by(self.metadata, self._rows["C"]),
        )
        signal = "budget_iterations" if search.next_group else DONE_SIGNAL
        spent, is_priced = session.meter.spent, total_cost(steps) is not None
        summary = build_summary(
            steps,
            refusal.signal if refusal else signal,
            metadata=self.metadata,
            model_changed=changed,
            notices=session.take_notices(),
            shortfall=refusal.needed if refusal else None,
            proposals_tried=search.trials,
            total_tokens_spent=spent.tokens,
            total_cost=round_score(spent.dollars) if is_priced else None,
            unfinished_usage=session.meter.usage,
        )
        self._journal.append(summary)

    def _score(
        self,
        cut: frozenset[int],
        group: Group,
        splits: Sequence[Split],
        parent: Iteration | None = None,
    ) -> Iteration:
        """Scores the classifier without the parts that were cut and one more group, and logs it."""
        metadata, session, number = self.metadata, self._session, len(self._steps)
        classifier, started = self._without(cut.union(group)), time.monotonic()
        examples, rows = [row.id for row in classifier.examples], {s: self._rows[s] for s in splits}
        self._begin_step()
        if not parent:
            session.distrust_cache(classifier)
        own = {}
        for split in splits:
            session.take_bill(self.model)  # Only the bill of the last split, which is C, is kept.
            own[split] = session.predict(classifier, self._items([split]), f"scoring {number}")
        require_same_form(self._without(()), session, self._steps)
        bill = self._bill_per_row() if "C" in splits else {}
        if metadata.calibrate:
            chances = {split: logged_probabilities(classifier, own[split]) for split in splits}
            classifier = replace(classifier, calibration=fitted_rule(metadata, chances, examples))
        scored, paid = LoggedAnswers.of(classifier, rows, own), session.paid()
        step = build_iteration(
            metadata,
            number,
            parent,
            classifier.prompt,
            scored.answers,
            examples=examples,
            request=session.request_body(classifier),
            **scored.fields("calibration", "replies"),
            probabilities=scored.probabilities if "A" in splits else {},
            edit_summary=parent and _summary(group),
            notices=session.take_notices(),
            seconds=round(time.monotonic() - started, 3),
            row_evaluations=len(self._items(splits)),
            tokens_spent=session.meter.spent.tokens,
            **dict(session.take_provenance(self.model)) | dict(paid),
        )
        step = with_abstention(metadata, step)
        loss = loss_of(metadata, self._steps[0], step) if group else None
        record = Cut(
            parts=list(group), accepted=not loss, chars=prompt_length(metadata, step), **bill
        )
        step = step.model_copy(update={"cut": record})
        self._journal.append(step)
        self._steps.append(step)
        self._tell(step)
        return step

    def _without(self, cut: Sequence[int] | frozenset[int]) -> Predictor:
        prompt, ids = self._outline.without(cut)
        examples = self.metadata.rows_of_a(ids)
        return replace(self._start, prompt=prompt, examples=examples, is_candidate=bool(cut))

    def _items(self, splits: Sequence[Split]) -> list[Item]:
        return [Item.of(row) for split in splits for row in self._rows[split]]

    def _bill_per_row(self) -> dict[str, Any]:
        """Returns what a row of C took. A model that runs here reads its prompt only once."""
        bill, asked = self._session.take_bill(self.model), len(set(self._items(["C"])))
        if bill is None or (isinstance(self.model, LanguageModel) and self.model.runs_here):
            return {"cost_per_thousand": 0 if self.model.price else None}
        cost = None if bill.dollars is None else round_score(1000 * bill.dollars / asked)
        return {"tokens_per_row": round_score(bill.tokens / asked), "cost_per_thousand": cost}

    def _room(self, cut: frozenset[int], rows: int) -> Amount:
        """Returns what these many rows may take, going by the untrimmed classifier's bill."""
        untrimmed, item = (
            cut_of(self._steps[0]),
            max(self._items(SPLITS), key=lambda x: len(x.text)),
        )
        if untrimmed.tokens_per_row is None:
            return Amount()
        whole, request = (self._without(each).request(item) for each in ((), cut))
        # Only the input shrinks with the prompt.
        paid = self._steps[0].usage
        replies = paid.output_tokens / paid.tokens if paid and paid.tokens else 0
        share = replies + (1 - replies) * len(request.input_text) / len(whole.input_text)
        tokens = _HEADROOM * rows * share * untrimmed.tokens_per_row
        cost = _HEADROOM * rows * (untrimmed.cost_per_thousand or 0) / 1000
        last_call = worst_case(request, request.max_tokens, self.model.price, self.limits.batch)
        return Amount(round(tokens), cost) + last_call

    def _begin_step(self) -> None:
        steps = self._steps
        spent = Amount((steps[-1].tokens_spent or 0) if steps else 0, total_cost(steps) or 0)
        self._session.begin_step(len(steps), spent)

    def _budgets_in_force(self) -> Budgets:
        meter, steps = self._session.meter, self._steps
        used = {
            "--max-iterations": (self.cap, Bisection(self.metadata, steps).trials),
            "--token-budget": (meter.token_budget, steps[-1].tokens_spent if steps else 0),
            "--cost-budget": (meter.cost_budget, total_cost(steps)),
        }
        for flag, (limit, spent) in used.items():
            if limit is not None and spent is not None and limit < spent:
                raise LoopError(f"{flag} is the trim's total, and it has already used {spent:,}")
        return Budgets(
            iteration_cap=self.cap, token_budget=meter.token_budget, cost_budget=meter.cost_budget
        )

    def _announce(self) -> None:
        """Forecasts the most that the trim can take, and refuses one that has no room to start."""
        metadata, session, search = (
            self.metadata,
            self._session,
            Bisection(self.metadata, self._steps),
        )
        trials = (self.cap or 0) - search.trials if search.next_group else 0
        has_rule = metadata.calibrate or metadata.min_accuracy
        untrimmed = self._without(())
        baseline = session.forecast(untrimmed, [] if self._steps else self._items(SPLITS))
        # No reply is cached under this sample number, and no trial is longer than this prompt.
        longest = replace(self._without(search.cut), sample=-1)
        trial = session.forecast(longest, self._items(["A", "B"] if has_rule else ["B"]))
        verdict = session.forecast(longest, self._items(["C"] if has_rule else ["A", "C"]))
        free = sum(not part.fixed for part in self._outline.parts)
        title = (
            f"Trimming {metadata.ancestors[-1].log} on {metadata.model}: "
            f"{count(free, 'part')} may go, in at most {count(trials, 'trial')} on "
            f"{count(len(self._rows['B']), 'row')} of B"
        )
        passes = [baseline, *[trial] * min(trials, 2 * free), verdict] if free else [baseline]
        most = session.announce(title, passes, metadata.notices)
        if not self.earlier:
            session.require_room(sum(passes[:2], verdict if free else Estimate()))
        if most.calls and session.meter.refusal(Amount(most.tokens, most.cost or 0)):
            self.callbacks.notice(
                "the forecast is for every trial at the prompt's full length. If the budget runs "
                "out first, the trim stops early and still gives its verdict"
            )

    def _begin_writing(self) -> None:
        earlier, journal = self.earlier, self._journal
        if not earlier:
            journal.require_new()
        logged.remember_programs(self.metadata.run_id, {"model": logged.program_of(self.model)})
        journal.begin(self.metadata.model_copy(update=dict(self._budgets)), earlier, self.callbacks)
        if earlier:
            vouched = (
                self.model.fingerprint if self.model.fingerprint != earlier.fingerprint else None
            )
            if vouched or self._budgets != _budgets_of(earlier):
                changed = RunResumed(**dict(self._budgets), fingerprint=vouched, timestamp=now())
                journal.append(changed)
        self.callbacks.tell("writing", log=journal.path)

    def _tell(self, step: Iteration) -> None:
        cut = cut_of(step)
        outcome = (": cut" if cut.accepted else ": put back") if cut.parts else ""
        self.callbacks.tell(
            "scored",
            f"{step.edit_summary or 'untrimmed'}{outcome}",
            iteration=step.iteration,
            parent=None,
            scores={split: score.objective for split, score in step.scores.items()},
            guardrails={},
            dropped_after=None,
            unanswered=[row.model_dump() for row in step.unanswered],
            tokens=step.tokens_spent,
            replies_reused=step.replies_reused,
        )


def _budgets_of(log: RunLog) -> Budgets:
    return Budgets(**log.budgets.model_dump(include=set(Budgets.model_fields)))


def _summary(group: Group) -> str:
    return f"Without {count(len(group), 'part')}" if group else "The trimmed classifier"
