"""A comparison and a settlement share this result, and these sentences."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from loop.metrics.comparison import Verdict
from loop.reports import wording
from loop.reports.headlines import ALTERED, UNCONFIRMED, movement
from loop.reports.names import capitalized, model_name, variant_names
from loop.reports.verification import Verification
from loop.results import Result
from loop.runlog.classifier import derivation
from loop.runlog.comparisons import VARIANT_IDS, Comparison, Conclusion
from loop.runlog.reader import ComparisonLog, SettlementLog
from loop.text import span

D = TypeVar("D", bound="Decision")


@dataclass(frozen=True, kw_only=True)
class Decision(Result):
    """This is the verdict on b against a. Its first three fields are `None` until there is one."""

    verdict: Verdict | None = None
    delta: float | None = None
    interval: tuple[float, float] | None = None
    n: int = 0
    """It rests on this many labelled rows."""
    objective: str
    margin: float | None
    tokens: int
    """This comparison paid for this many. Replies from the cache add nothing."""
    cost: float | None
    served_models: list[str]
    replies_reused: int | None
    headline: str
    notes: list[str]
    variants: tuple[str, str]
    """The sentences call a and b by these names."""
    log: Path
    verification: Verification
    text: str = field(default="", repr=False)
    """This is the whole report, as `loop report` prints it."""


def headline(
    comparison: Comparison,
    found: Conclusion,
    basis: str,
    level: float = 0.95,
    floors: str | None = None,
) -> str:
    """Writes the result in one sentence. What `floors` says stands in place of better or worse."""
    old, new = variant_names(comparison)
    a, b = comparison.a.model, comparison.b.model
    models = model_name(a, beside=b), model_name(b, beside=a)
    setting = ""
    if models[0] == models[1]:
        setting = f"on {models[0]}, "
    elif comparison.a.prompt == comparison.b.prompt:
        old, new = f"{old} ({models[0]})", f"{new} ({models[1]})"
    else:
        old, new = f"{old} on {models[0]}", f"{new} on {models[1]}"
    claim = {
        "improved": f"{new} is better than {old}",
        "unconfirmed": f"{new} may be {'better' if found.low > 0 else 'no worse'} than {old}",
        "worse": f"{new} is worse than {old}",
        "not_worse": f"{new} is no worse than {old}, within a margin of {comparison.margin or 0:g}",
        "no_detectable_change": f"there is no detectable change from {old} to {new}",
    }[found.verdict]
    if floors:
        claim = floors if setting else f"from {models[0]} to {models[1]}, {floors}"
    return sentence(comparison, f"{setting}{claim}", found, basis, level)


def sentence(
    comparison: Comparison, claim: str, found: Conclusion, basis: str, level: float = 0.95
) -> str:
    """Writes a claim, with the change that it rests on."""
    if not comparison.tuned_on.is_complete:
        claim = f"{UNCONFIRMED}: {claim}"
    moved = movement(comparison.open_objective().title, found.verdict, found.delta)
    interval = f"{percent(level)} interval {span((found.low, found.high))}"
    return f"{capitalized(claim)}: {moved} {basis} ({interval})."


def void_if_unverified(result: D, comparison: Comparison) -> D:
    """Takes the verdict from a result whose log was altered, whatever that log says of itself."""
    if not result.verification.ok:
        return replace(result, verdict=None, headline=ALTERED)
    # Format 3 logged good news as such, even on rows that another optimizer may have seen.
    if result.verdict in ("improved", "not_worse") and not comparison.tuned_on.is_complete:
        return replace(result, verdict="unconfirmed")
    return result


def percent(share: float) -> str:
    return f"{100 * share:.5g}%"


def shared_notes(
    log: ComparisonLog | SettlementLog, found: Conclusion | None, verification: Verification
) -> Iterator[str]:
    if verification.mismatch:
        yield wording.altered_sentence(log, verification.mismatch)
    if log.torn_line:
        yield f"Line {log.torn_line} of the log is incomplete and was left out."
    if exposure := wording.exposure_sentence(log):
        yield exposure
    if difference := _difference(log.metadata):
        yield difference
    margin, (old, new) = log.metadata.margin, variant_names(log.metadata)
    if not (found and margin):
        return
    if found.verdict == "not_worse" and found.high < 0:
        yield f"{capitalized(new)} is detectably below {old}, but by less than the margin."
    elif found.verdict == "no_detectable_change":
        yield f"A fall of more than the margin of {margin:g} is not ruled out."
    elif found.verdict == "worse" and found.high > -margin:
        yield f"The fall may still be within the margin of {margin:g}."


def _difference(comparison: Comparison) -> str | None:
    """Says how the variants differ, where that is in more than their instructions and models."""
    a, b = map(comparison.classifier, VARIANT_IDS)
    if set(a.differences(b)) <= {"instructions", "model"}:
        return None
    old, new = variant_names(comparison)
    return f"{capitalized(new)} differs from {old} in more than its wording: it {derivation(a, b)}."


def source_lines(comparison: Comparison) -> Iterator[str]:
    variants = comparison.a, comparison.b
    for name, variant in zip(variant_names(comparison), variants, strict=True):
        yield f"{capitalized(name)}: {variant.source} on {variant.model}."
    yield from dict.fromkeys(filter(None, (each.model_note for each in variants)))
    if comparison.credit:
        yield f"Data: {comparison.credit}"
