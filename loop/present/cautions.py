"""What a reader must know before acting on a headline."""

from collections.abc import Iterator

from loop.analysis.findings import Findings
from loop.analysis.labels import TELLING_ROWS, LabelResult, label_faults
from loop.present.names import floor_name, objective_title
from loop.present.numbers import listing
from loop.runlog.reader import RunLog


def cautions(log: RunLog, findings: Findings) -> list[str]:
    return [
        *_of_floors(findings),
        *_of_labels(findings),
        *_of_majority(log, findings),
        *_of_unanswered(findings),
    ]


def _of_floors(findings: Findings) -> Iterator[str]:
    for floor in findings.floors:
        name = floor_name(floor.label, floor.rate, floor.least)
        if floor.on_b is not None and floor.on_b < floor.least:
            yield (
                f"No prompt met every floor on B. The winner misses {name}, with {floor.on_b:.2f} "
                f"there and {floor.on_c:.2f} on C."
            )
        elif floor.on_c < floor.least:
            outcome = f"misses {name}" if floor.on_b is None else f"met {name} on B, but misses it"
            yield f"The winner {outcome} on C, with {floor.on_c:.2f}."


def _of_labels(findings: Findings) -> Iterator[str]:
    faults, labels = list(label_faults(findings.labels)), findings.labels
    for rate in ("recall", "precision"):
        fallen = [
            f"{fault.label} ({_percents(getattr(labels[fault.label], rate))})"
            for fault in faults
            if fault.kind == rate
        ]
        if fallen:
            yield f"On C, {rate} collapsed for {listing(fallen)}."
    if missed := [f.label for f in faults if f.kind == "rarely_caught"]:
        yield f"The winner rarely catches {listing([_caught(x, labels[x]) for x in missed])} on C."
    if few := [f"{x} ({r.support})" for x, r in labels.items() if r.support < TELLING_ROWS]:
        yield f"C has too few rows for a reliable score of each of these labels: {listing(few)}."


def _of_majority(log: RunLog, findings: Findings) -> Iterator[str]:
    always = findings.majority
    if always and log.iterations[log.best].scores["C"].objective <= always.objective:
        yield (
            f"Always answering {always.label} does as well on C, with {objective_title(log)} "
            f"{always.objective:.3f}."
        )


def _of_unanswered(findings: Findings) -> Iterator[str]:
    if (rows := findings.unanswered) and rows.could_explain_verdict:
        yield (
            f"Unanswered rows could explain this verdict: C had {rows.on_c[0]:,} under the "
            f"baseline and {rows.on_c[1]:,} under the winner, and they count as wrong."
        )


def _percents(rate: tuple[float, float]) -> str:
    return f"from {rate[0]:.0%} to {rate[1]:.0%}"


def _caught(label: str, result: LabelResult) -> str:
    return f"{label} ({round(result.recall[1] * result.support)} of {result.support})"
