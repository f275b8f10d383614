"""A recheck in words. Its result is that of a comparison, with whether the prompt held."""

from collections.abc import Iterator, Mapping

from loop.metrics.objective import Floor
from loop.present.decision import sentence
from loop.present.names import floor_name, model_name
from loop.present.numbers import count, listing
from loop.present.text_table import one_line
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.comparisons import Conclusion


def recheck_headline(log: ComparisonLog, found: Conclusion, missed: Mapping[Floor, float]) -> str:
    metadata = log.metadata
    subject = "the prompt" if metadata.a.prompt == metadata.b.prompt else "the edited prompt"
    logged = "the logged result"
    if metadata.a.model != metadata.b.model:
        logged += f" on {model_name(metadata.a.model)}"
    outcome = {
        "improved": f"scores above {logged}",
        "worse": f"has dropped below {logged}",
        "not_worse": f"holds {logged}, within a margin of {metadata.margin or 0:g}",
        "no_detectable_change": f"shows no detectable drop from {logged}",
    }[found.verdict]
    if missed:
        floor = f"misses {floor_name(*next(iter(missed)))}"
        outcome = f"{outcome}, and {floor}" if found.verdict == "worse" else floor
    basis = f"on {count(found.n, 'held-out row' if metadata.is_paired else 'new row')}"
    claim = f"on {model_name(metadata.b.model)}, {subject} {outcome}"
    return sentence(metadata, claim, found, basis)


def model_change(log: ComparisonLog) -> str | None:
    """What the names say. A model can also change without them, which only the answers show."""
    metadata, recheck = log.metadata, log.metadata.recheck
    if recheck is None or "b" not in log.answers or metadata.a.model != metadata.b.model:
        return None
    before, now = recheck.logged_models, log.answers["b"].served_models
    if before and now and set(before) != set(now):
        then, today = (listing([*map(one_line, names)]) for names in (before, now))
        return f"The served model has changed: it was {then}, and is now {today}."
    if metadata.a.fingerprint not in (None, metadata.b.fingerprint):
        return f"The code or the revision behind {metadata.b.model} has changed since the log."
    return None


def recheck_notes(log: ComparisonLog, found: Conclusion) -> Iterator[str]:
    if change := model_change(log):
        yield change
    if found.verdict == "no_detectable_change" and not log.metadata.margin:
        yield f"With this many rows, a drop of up to {-found.low:.3f} is not ruled out."
    if not log.metadata.is_paired:
        yield (
            "The logged result is of other rows, so a change may come from the traffic or its "
            "labels, as well as from the model."
        )
