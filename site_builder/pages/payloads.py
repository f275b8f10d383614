"""The bulk of a page, compressed, each part within its share of the page's size."""

import base64
from dataclasses import dataclass, field

from loop.runlog.lines import LogFile
from site_builder.blobs import compress

# Bytes in the page.
_LOG_SHARE = 1_000_000


@dataclass
class Payloads:
    blobs: dict[str, str] = field(default_factory=dict)
    """Gzip in base64, by name."""
    requests: set[str] = field(default_factory=set)
    """Keys of the proposer requests that the page holds."""
    log_file: bytes | None = None
    """The log in gzip, when it is too large for the page and is published beside it."""
    left_out: list[str] = field(default_factory=list)

    def add_if_small(self, name: str, blob: str, share: int, otherwise: str) -> None:
        if len(blob) <= share:
            self.blobs[name] = blob
        else:
            self.left_out.append(otherwise)

    def add_log(self, log: LogFile) -> None:
        with log.path.open("rb") as file:
            # A growing log may be longer by now than what was read.
            packed = compress(file.read(-1 if log.torn_line else log.whole_bytes))
        note = "The log is too large to embed, so it is a file beside the page."
        self.add_if_small("log", base64.b64encode(packed).decode(), _LOG_SHARE, note)
        if "log" not in self.blobs:
            self.log_file = packed
