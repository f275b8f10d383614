"""Packs the bulk of a run's page for its scripts: rows, answers, prompts, requests and log."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from loop.axes.axis import labels_in, shown
from loop.reports.labels import suspects_csv
from loop.reports.summary import Report
from loop.runlog.reader import RunLog
from loop.runlog.records import Row, Split
from site_builder.charts.picture import EXAMPLE, RIGHT, UNSCORED, WRONG, Mark, Picture, picture_of
from site_builder.diffs.history import examples_text, rule_text
from site_builder.diffs.layout import owners
from site_builder.diffs.lines import lines_of
from site_builder.pages.page import Payloads, every_label, pack, pack_json, pack_texts
from site_builder.pages.run.scores import Scores
from site_builder.privacy import Privacy

_NOT_SCORED = "not scored"
_SIGNS = {True: RIGHT, False: WRONG, None: EXAMPLE}
# Each part may take this many bytes of the page.
_ROWS_SHARE, _REQUESTS_SHARE = 1_700_000, 700_000
_SUSPECTS_SHARE, _PROMPTS_SHARE = 400_000, 1_000_000
# These limits on a row's characters, and on the rows that keep their text, are tried in order.
_ROW_LIMITS = [(20_000, 30_000), (600, 30_000), (200, 20_000), (120, 9_000), (120, 1_500)]


class ListedRow(NamedTuple):
    """A row with its answers. templates/scripts/rows.js reads the fields by position."""

    split: str
    id: str
    text: str
    is_suspect: bool
    label: str
    turns: list[tuple[int, str]]
    """A turn is an iteration at which the answer changed, with the new answer."""
    marks: str
    """The marks have one character for each iteration."""
    remarks: str
    """The remarks are the row's group and its notes."""
    band: str
    """The picture puts the row under this label, which is its first."""


def rows_worst_first(scores: Scores, report: Report) -> list[ListedRow]:
    """List every row: first those that the winner broke, then those most often wrong."""
    suspects = {(suspect.split, suspect.id) for suspect in report.suspects}
    listed = [row for split in scores.sheets for row in _rows_of(scores, split, suspects)]
    best = report.best_iteration or 0

    def badness(row: ListedRow) -> tuple[bool, bool, float]:
        is_wrong = row.marks[best] == WRONG
        share_wrong = row.marks.count(WRONG) / max(1, len(row.marks) - row.marks.count(UNSCORED))
        return is_wrong and row.marks[0] == RIGHT, is_wrong, share_wrong

    return sorted(listed, key=badness, reverse=True)


def whole_picture(rows: Sequence[ListedRow], labels: Sequence[str], best: int) -> Picture:
    marks = [Mark(row.split, row.band, row.marks, at) for at, row in enumerate(rows)]
    return picture_of(marks, labels, best, height=560, most_marks=20_000)


def compact_picture(rows: Sequence[ListedRow], best: int) -> Picture:
    """Lay out the compact view's picture, which has one band for all labels."""
    marks = [Mark(row.split, "", row.marks, at) for at, row in enumerate(rows)]
    return picture_of(marks, [], best, height=190, most_marks=3_000)


def _rows_of(scores: Scores, split: Split, suspects: set[tuple[Split, str]]) -> list[ListedRow]:
    sheet, iterations = scores.sheets[split], range(len(scores.log.iterations))
    size = len(sheet.rows)
    answers = zip(
        *(scores.answers(at, split) or [_NOT_SCORED] * size for at in iterations), strict=True
    )
    marks = zip(*(_marks(scores.rights(at, split), size) for at in iterations), strict=True)
    return [
        ListedRow(
            split,
            row.id,
            row.text,
            is_suspect=(split, row.id) in suspects,
            label=shown(truth),
            turns=_turns(given),
            marks="".join(marked),
            remarks=_remarks(row),
            band=shown(list(labels_in(truth)[:1])),
        )
        for row, truth, given, marked in zip(sheet.rows, sheet.truth, answers, marks, strict=True)
    ]


def _turns(answers: Sequence[str]) -> list[tuple[int, str]]:
    turns, at = [], 0
    for answer, same in groupby(answers):
        turns.append((at, answer))
        at += len(list(same))
    return turns


def _remarks(row: Row) -> str:
    return " ".join(filter(None, [row.group and f"Group: {row.group}.", row.notes]))


def _marks(rights: list[bool | None] | None, size: int) -> str:
    return "".join(map(_SIGNS.__getitem__, rights)) if rights else UNSCORED * size


def payloads_of(
    log: RunLog,
    report: Report,
    rows: Sequence[ListedRow],
    picture: Picture | None,
    requests: Sequence[str],
    privacy: Privacy,
) -> Payloads:
    payloads = Payloads()
    if log.iterations[1:] and not privacy.hides_prompts:
        payloads.add_if_small(
            "prompts", _classifiers(log, requests), _PROMPTS_SHARE, "Comparing any two."
        )
    if picture:
        payloads.blobs["picture"] = pack_json(picture.for_script())
        _add_rows(payloads, rows, picture)
    if privacy.hides_rows:
        return payloads
    payloads.add_log(log)
    _add_requests(payloads, log)
    if report.suspects:
        note = "The CSV of suspect labels: loop report --suspects writes it."
        payloads.add_if_small(
            "suspects", pack(suspects_csv(report.suspects)), _SUSPECTS_SHARE, note
        )
    return payloads


def _add_rows(payloads: Payloads, rows: Sequence[ListedRow], picture: Picture) -> None:
    """Pack the rows. Each one that has a mark keeps its answers, even if its text must go."""
    spots = {mark.row: spot for spot, mark in enumerate(picture.marks)}
    for chars, count in _ROW_LIMITS:
        listed = [
            [spots.get(at), *_shortened(row, chars if at < count else 0)]
            for at, row in enumerate(rows)
            if at < count or at in spots
        ]
        payloads.blobs["rows"] = pack_json(listed)
        if len(payloads.blobs["rows"]) <= _ROWS_SHARE:
            break
    if any(len(row.text) > chars for row in rows):
        payloads.left_out.append(f"Each row's text after its first {chars:,} characters.")
    if len(rows) > count:
        payloads.left_out.append(f"The text of all rows but the worst {count:,}.")
    if len(rows) > len(listed):
        payloads.left_out.append(f"In lists, {len(rows) - len(listed):,} of the rows.")


def _shortened(row: ListedRow, chars: int) -> ListedRow:
    return row._replace(text=_cut(row.text, chars), remarks=_cut(row.remarks, chars), band="")


def _classifiers(log: RunLog, requests: Sequence[str]) -> str:
    """Pack each iteration's prompt, examples, rule and request for templates/scripts/compare.js."""
    metadata = log.metadata
    texts: dict[str, str] = {}
    for step, request in zip(log.iterations, requests, strict=True):
        examples = examples_text(metadata.rows_of_a(step.examples), metadata.primary_axis or "")
        parts = {"prompt": step.prompt, "examples": examples, "rule": rule_text(step.calibration)}
        texts |= {f"{step.iteration} {name}": text for name, text in parts.items()}
        texts[f"{step.iteration} request"] = request
    labels = every_label(metadata)
    belongs_to = {
        line: label
        for lines in (lines_of(step.prompt) for step in log.iterations)
        for line, label in zip(lines, owners(lines, labels), strict=True)
        if label and label not in line[:40]
    }
    return pack_texts(texts, labels=belongs_to)


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + "…"


def _add_requests(payloads: Payloads, log: RunLog) -> None:
    accepted = {str(step.iteration): step.proposer_request for step in log.iterations}
    rounds = {str(step.iteration): step.rejected_proposals for step in log.iterations}
    rounds["last"] = log.summary.rejected_proposals if log.summary else []
    rejected = {
        f"{name}-{at}": rejection.proposer_request
        for name, rejections in rounds.items()
        for at, rejection in enumerate(rejections)
    }
    requests = [(key, text) for key, text in (accepted | rejected).items() if text]
    total = len(requests)
    while len(blob := pack_texts(dict(requests))) > _REQUESTS_SHARE:
        requests = requests[: int(len(requests) * 0.9 * _REQUESTS_SHARE / len(blob))]
    payloads.blobs["requests"], payloads.requests = blob, {key for key, _ in requests}
    if missing := total - len(requests):
        payloads.left_out.append(f"{missing:,} of the {total:,} proposer requests.")
