"""What a run's page holds in bulk: its prompts, rows, requests and log."""

from collections.abc import Sequence

from loop.analysis.suspects import suspects_csv
from loop.present.report import Report
from loop.runlog.reader import RunLog
from site_builder.blobs import pack, pack_json, pack_texts
from site_builder.charts.picture import Picture
from site_builder.diffs.lines import lines_of
from site_builder.diffs.owners import owners
from site_builder.pages.payloads import Payloads
from site_builder.pages.run.rows import ListedRow
from site_builder.pages.task import every_label
from site_builder.privacy.levels import Privacy

# Bytes in the page.
_ROWS_SHARE, _REQUESTS_SHARE = 1_700_000, 700_000
_SUSPECTS_SHARE, _PROMPTS_SHARE = 400_000, 1_000_000
# Characters of a row, and rows that keep their text, from the most generous.
_ROW_LIMITS = [(20_000, 30_000), (600, 30_000), (200, 20_000), (120, 9_000), (120, 1_500)]


def payloads_of(
    log: RunLog,
    report: Report,
    rows: Sequence[ListedRow],
    picture: Picture | None,
    privacy: Privacy,
) -> Payloads:
    payloads = Payloads()
    if log.iterations[1:] and not privacy.hides_prompts:
        payloads.add_if_small("prompts", _prompts(log), _PROMPTS_SHARE, "Comparing two prompts.")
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
    """Every row that has a mark keeps its label and answers, even where its text must go."""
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


def _prompts(log: RunLog) -> str:
    labels, prompts = (
        every_label(log.metadata),
        {str(x.iteration): x.prompt for x in log.iterations},
    )
    belongs_to = {
        line: label
        for lines in map(lines_of, prompts.values())
        for line, label in zip(lines, owners(lines, labels), strict=True)
        if label and label not in line[:40]
    }
    return pack_texts(prompts, labels=belongs_to)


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
