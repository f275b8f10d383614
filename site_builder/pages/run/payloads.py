"""What a run's page holds in bulk: its prompts, rows, requests and log."""

from loop.analysis.suspects import suspects_csv
from loop.present.report import Report
from loop.runlog.reader import RunLog
from site_builder.blobs import pack, pack_json, pack_texts
from site_builder.pages.payloads import Payloads
from site_builder.pages.run.rows import rows_worst_first
from site_builder.pages.run.scores import Scores
from site_builder.privacy.levels import Privacy

# Bytes in the page.
_ROWS_SHARE, _REQUESTS_SHARE = 1_700_000, 700_000
_SUSPECTS_SHARE, _PROMPTS_SHARE = 400_000, 1_000_000
# Characters of a row, and rows in all, from the most generous.
_ROW_LIMITS = [(20_000, 30_000), (600, 30_000), (200, 20_000), (120, 9_000), (120, 1_500)]


def payloads_of(scores: Scores, report: Report, privacy: Privacy) -> Payloads:
    payloads, log = Payloads(), scores.log
    if log.iterations[1:] and not privacy.hides_prompts:
        prompts = pack_texts({str(step.iteration): step.prompt for step in log.iterations})
        payloads.add_if_small("prompts", prompts, _PROMPTS_SHARE, "The comparison of two prompts.")
    if privacy.hides_rows:
        return payloads
    payloads.add_log(log)
    _add_requests(payloads, log)
    if scores.sheets:
        _add_rows(payloads, scores, report)
    if report.suspects:
        note = "The CSV of suspect labels: loop report --suspects writes it."
        payloads.add_if_small(
            "suspects", pack(suspects_csv(report.suspects)), _SUSPECTS_SHARE, note
        )
    return payloads


def _add_rows(payloads: Payloads, scores: Scores, report: Report) -> None:
    labels, rows = rows_worst_first(scores, report)
    for chars, count in _ROW_LIMITS:
        shown = [
            row._replace(text=_cut(row.text, chars), remarks=_cut(row.remarks, chars))
            for row in rows[:count]
        ]
        payloads.blobs["rows"] = pack_json({"labels": labels, "rows": shown})
        if len(payloads.blobs["rows"]) <= _ROWS_SHARE:
            break
    if any(len(row.text) > chars for row in rows):
        payloads.left_out.append(f"Each row's text after its first {chars:,} characters.")
    if len(rows) > count:
        payloads.left_out.append(f"In lists of rows, all but the worst {count:,}.")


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
