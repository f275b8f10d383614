"""The bulk of a page, compressed, each part within its share of the page's size."""

import base64
import gzip
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from loop.analysis import Report
from loop.analysis.answers import AnswerSheet
from loop.analysis.suspects import suspects_csv
from loop.runlog.reader import RunLog
from loop.runlog.records import Split

# Bytes in the page.
_LOG_SHARE, _ROWS_SHARE, _REQUESTS_SHARE, _SUSPECTS_SHARE = 1_000_000, 1_700_000, 700_000, 400_000
# Characters of a row, and rows of a split, from the most generous.
_ROW_LIMITS = [(20_000, 20_000), (600, 20_000), (200, 10_000), (120, 3_000), (120, 500)]


@dataclass
class Payloads:
    blobs: dict[str, str] = field(default_factory=dict)
    """Gzip in base64, by name."""
    requests: set[str] = field(default_factory=set)
    """Keys of the proposer requests that the page holds."""
    log_file: bytes | None = None
    """The log in gzip, when it is too large for the page and is published beside it."""
    left_out: list[str] = field(default_factory=list)


def pack(content: bytes) -> str:
    return base64.b64encode(_gzip(content)).decode()


def payloads_of(log: RunLog, report: Report, sheets: Mapping[Split, AnswerSheet]) -> Payloads:
    payloads = Payloads()
    with log.path.open("rb") as file:
        # A growing log may be longer by now than what was read.
        packed = _gzip(file.read(-1 if log.torn_line else log.whole_bytes))
    if len(packed) * 4 / 3 <= _LOG_SHARE:
        payloads.blobs["log"] = base64.b64encode(packed).decode()
    else:
        payloads.log_file = packed
        payloads.left_out.append("The log is too large to embed, so it is a file beside the page.")
    if sheets:
        _add_rows(payloads, sheets, report)
    _add_requests(payloads, log)
    if report.suspects:
        if len(table := pack(suspects_csv(report.suspects))) <= _SUSPECTS_SHARE:
            payloads.blobs["suspects"] = table
        else:
            payloads.left_out.append("The CSV of suspect labels: loop report --suspects writes it.")
    return payloads


def _gzip(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6, mtime=0)


def _pack_json(value: Any) -> str:
    return pack(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def _add_rows(payloads: Payloads, sheets: Mapping[Split, AnswerSheet], report: Report) -> None:
    codes: dict[str | None, int] = {}
    suspects = {(suspect.split, suspect.id) for suspect in report.suspects}
    tables = {
        split: [
            (row, [codes.setdefault(label, len(codes)) for label in labels])
            for row, *labels in zip(sheet.rows, sheet.truth, *sheet.answers, strict=True)
        ]
        for split, sheet in sheets.items()
    }
    for chars, count in _ROW_LIMITS:
        rows = [
            [split, row.id, _cut(row.text, chars), int((split, row.id) in suspects), *labels]
            for split, table in tables.items()
            for row, labels in table[:count]
        ]
        payloads.blobs["rows"] = _pack_json({"labels": list(codes), "rows": rows})
        if len(payloads.blobs["rows"]) <= _ROWS_SHARE:
            break
    if any(len(row.text) > chars for sheet in sheets.values() for row in sheet.rows):
        payloads.left_out.append(f"Each row's text after its first {chars:,} characters.")
    if any(len(sheet.rows) > count for sheet in sheets.values()):
        payloads.left_out.append(f"In lists of rows, all but the first {count:,} of each split.")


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
    while len(blob := _pack_texts(dict(requests))) > _REQUESTS_SHARE:
        requests = requests[: int(len(requests) * 0.9 * _REQUESTS_SHARE / len(blob))]
    payloads.blobs["requests"], payloads.requests = blob, {key for key, _ in requests}
    if missing := total - len(requests):
        payloads.left_out.append(f"{missing:,} of the {total:,} proposer requests.")


def _pack_texts(texts: Mapping[str, str]) -> str:
    """Requests repeat the prompt at a distance that gzip cannot see, so lines are stored once."""
    lines: dict[str, int] = {}
    coded = {
        key: [lines.setdefault(line, len(lines)) for line in text.split("\n")]
        for key, text in texts.items()
    }
    return _pack_json({"lines": list(lines), "texts": coded})
