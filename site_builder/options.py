"""What a user asks of a build."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    sources: tuple[Path, ...] = (Path("runs"),)
    out: Path = Path("public")
    featured: Path | None = None
    no_rows: bool = False
    plotly_js: Path | None = None
    title: str | None = None
    writeup: str | None = None
    """Markdown, in place of the standard write-up."""
