"""The list of runs, and which of them share a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from loop.analysis import Report, Verification
from loop.runlog.records import SPLITS
from site_builder.pages.run.page import RunPage

_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class RunEntry:
    name: str
    task: str | None
    model: str
    started: datetime | None
    edits: int
    split_hashes: dict[str, str]
    report: Report
    verification: Verification

    @property
    def recency(self) -> tuple[datetime, str]:
        return self.started or _NEVER, self.name

    @property
    def claim_to_feature(self) -> tuple[bool, bool, datetime, str]:
        """The newest run wins, but a real and finished one first."""
        return not self.report.mock, self.report.finished, *self.recency


def entry_of(page: RunPage) -> RunEntry:
    metadata = page.log.metadata
    return RunEntry(
        name=page.name,
        task=metadata.task,
        model=metadata.model,
        started=_parse_time(metadata.timestamp),
        edits=max(0, len(page.log.iterations) - 1),
        split_hashes={str(split): digest for split, digest in metadata.split_hashes.items()},
        report=page.report,
        verification=page.verification,
    )


def shared_splits(entries: Sequence[RunEntry]) -> dict[tuple[str, ...], list[str]]:
    """Groups of runs, each with the splits that its runs have in common."""
    groups = defaultdict(list)
    for split in SPLITS:
        hashes = {e.name: e.split_hashes[split] for e in entries if e.split_hashes.get(split)}
        # Unversioned logs cut the same hash to different lengths.
        length = max(12, min(map(len, hashes.values()), default=0))
        runs = defaultdict(list)
        for name, digest in hashes.items():
            runs[digest[:length]].append(name)
        for names in runs.values():
            if len(names) > 1:
                groups[tuple(names)].append(str(split))
    return dict(groups)


def _parse_time(timestamp: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(timestamp or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
