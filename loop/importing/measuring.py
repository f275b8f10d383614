"""Scores an imported search's seed and winner on the held-out rows, and writes its log."""

import hashlib
from pathlib import Path

from loop.decide.exposure.index import remember
from loop.decide.versus.compare import require_one_model
from loop.events import Callbacks
from loop.importing.records import CandidateOnC, ImportTarget, first_record, held_out, iterations_of
from loop.importing.search import ImportedSearch
from loop.inference import logged
from loop.inference.limits import CallLimits
from loop.inference.prediction import by_axis
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.outputs import OutputKind, check_output
from loop.present.numbers import count
from loop.runlog.assemble import build_summary
from loop.runlog.comparisons import Paid
from loop.runlog.decisions import best_of
from loop.runlog.derived import truth_of
from loop.runlog.items import Item
from loop.runlog.reader import read_log
from loop.runlog.records import Flip, Row, RunMetadata, Unanswered
from loop.runlog.whole import write_log


def own_draft(target: ImportTarget) -> OutputKind:
    """A recorder writes its log again as the search grows, and replaces no other file."""
    return OutputKind("this recorder's log", lambda held: target.run_id.encode() in held)


def measure_and_write(
    path: Path,
    search: ImportedSearch,
    target: ImportTarget,
    limits: CallLimits,
    callbacks: Callbacks,
) -> None:
    check_output(path, replaces=own_draft(target))
    metadata = held_out(first_record(search, target))
    by_score = best_of(iterations_of(search, metadata, {}))
    winner, notices = by_score if search.winner is None else search.winner, list(search.notices)
    has_scores = any(each.score is not None for each in search.candidates)
    if search.winner is None and not has_scores and search.candidates[1:]:
        winner = len(search.candidates) - 1
        notices.append(
            "The source has no validation scores, so its last candidate is taken as the winner. "
            f"{search.optimizer}'s result, saved as JSON, names the real one."
        )
    template = RequestTemplate(metadata)
    predictors = {
        at: Predictor(target.model, template, search.candidates[at].prompt, is_candidate=at > 0)
        for at in (0, winner)
    }
    measured, paid = _measure(metadata, predictors, limits, callbacks)
    steps = iterations_of(search, metadata, measured)
    summary = build_summary(
        steps,
        "imported",
        declared_winner=None if winner == by_score else winner,
        total_tokens_spent=paid.usage.tokens if target.model.is_metered else None,
        total_cost=paid.cost,
        rejected_proposals=search.rejected,
        notices=notices,
    )
    write_log(path, [metadata, *steps, summary], replaces=own_draft(target))
    logged.remember(metadata.run_id, {"model": logged.program_of(target.model)})
    remember(read_log(path))


def _measure(
    metadata: RunMetadata,
    predictors: dict[int, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
) -> tuple[dict[int, CandidateOnC], Paid]:
    rows = metadata.scored_rows["C"]
    items, (seed, *others) = [Item.of(row) for row in rows], predictors.values()
    asked = [metadata.split_hashes["C"], *(each.prompt for each in predictors.values())]
    job = f"import {hashlib.sha256(repr(asked).encode()).hexdigest()}"
    with Session(limits, callbacks, job, checkpoints=True) as session:
        session.open(*predictors.values())
        expected = session.announce(
            f"Scoring {metadata.optimizer}'s {'seed and winner' if others else 'seed'} on "
            f"{count(len(rows), 'held-out row')}, with {metadata.model}",
            (session.forecast(each, set(items)) for each in predictors.values()),
            metadata.notices,
        )
        session.require_room(expected)
        measured = {}
        for number, predictor in predictors.items():
            purpose = "Scoring the winner" if number else "Scoring the seed"
            measured[number] = _on_c(session, predictor, rows, purpose)
        for winner in others:
            before, after = (each.answers[seed.template.primary] for each in measured.values())
            judged = metadata.open_objective(), truth_of(rows, metadata.open_primary_axis())
            require_one_model(session, {"a": seed, "b": winner}, items, (before, after), judged)
        return measured, session.paid()


def _on_c(session: Session, predictor: Predictor, rows: list[Row], purpose: str) -> CandidateOnC:
    items = [Item.of(row) for row in rows]
    predictions = session.predict(predictor, items, purpose)
    by_id = [(row.id, given) for row, given in zip(rows, predictions, strict=True)]
    observed = {
        "request": session.request_body(predictor),
        "unanswered": [Unanswered(split="C", id=x, cause=p.cause) for x, p in by_id if p.cause],
        "flips": [Flip(split="C", id=x, answers=p.flip) for x, p in by_id if p.flip],
        "notices": session.take_notices(),
        "row_evaluations": len(set(items)),
    }
    return CandidateOnC(
        by_axis(predictions), observed | dict(session.take_provenance(predictor.model))
    )
