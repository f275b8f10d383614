"""Asks the model afresh, past every cache, and writes the recheck's log whole."""

import hashlib
from pathlib import Path

from loop.analysis.versus import summarize
from loop.decide.fresh import fresh_sample
from loop.decide.recheck.plan import RecheckPlan
from loop.decide.versus.compare import ask_variant
from loop.events import Callbacks
from loop.inference.limits import CallLimits
from loop.inference.logged import remember_variants
from loop.inference.session import Session
from loop.outputs import check_output
from loop.present.numbers import count
from loop.runlog.items import Item
from loop.runlog.whole import write_log


def run_recheck(path: Path, plan: RecheckPlan, limits: CallLimits, callbacks: Callbacks) -> None:
    """If it is cut short, the same recheck takes up the replies that it has paid for."""
    check_output(path)
    logged_limits = limits.model_dump(include={"token_budget", "cost_budget", "batch"})
    metadata, predictor = plan.metadata.model_copy(update=logged_limits), plan.predictor
    asked = metadata.model_dump_json(include={"b", "rows_hash"})
    job = f"recheck {hashlib.sha256(asked.encode()).hexdigest()}"
    with fresh_sample(job) as number:
        with Session(limits, callbacks, job, sample=number, checkpoints=True) as session:
            session.open(predictor)
            expected = session.announce(
                f"Rechecking {predictor.source} on {predictor.model.name}: "
                f"{metadata.open_objective().title} on {count(len(metadata.rows), 'row')}",
                [session.forecast(predictor, set(map(Item.of, metadata.rows)))],
                metadata.notices,
            )
            session.require_room(expected)
            fresh = ask_variant(metadata, "b", predictor, session)
        answers = [*filter(None, [plan.logged_answers]), fresh]
        summary = summarize(metadata, {given.side: given for given in answers})
        write_log(path, [metadata, *answers, summary])
    remember_variants(metadata.run_id, {"a": predictor, "b": predictor})
