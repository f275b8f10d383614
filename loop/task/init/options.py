"""What `loop init` was told."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class InitFiles:
    data: Path
    test: Path | None = None
    prompt: Path | None = None
    template: Path | None = None
    request: Path | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    texts: Sequence[str] = ()
    labels: Sequence[str] = ()
    multi: Sequence[str] = ()
    ordinal: Sequence[str] = ()
    """Each is `COL`, whose labels are numbers, or `COL=first,second,...`."""
    names: Sequence[str] = ()
    """Each is `COL=first,second,...`, or `COL=code:name,code:name,...`."""
    one_hot: Sequence[str] = ()
    """A column for each label."""
    objective: str | None = None
    """`NAME`, or `NAME:LABEL`."""
    notes: str | None = None
    group: str | None = None
    time: str | None = None
    split: str | None = None
    public: bool = False
    reply_format: str | None = None
    reply_field: str | None = None
    """Of the primary axis, in the reply to the request."""

    @property
    def label_columns(self) -> list[str]:
        with_values = (given.partition("=")[0] for given in (*self.ordinal, *self.names))
        return [*self.labels, *self.multi, *with_values]
