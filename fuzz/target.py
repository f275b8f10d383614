"""What the fuzzer needs to know of a parser."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


@dataclass(frozen=True)
class Target:
    seeds: Callable[[], list[bytes]]
    """Valid inputs, to be damaged."""
    parse: Callable[[bytes, Path], object]
    """Given an input and a scratch folder. It may return anything, or raise `LoopError`."""


def saved(content: bytes, path: Path) -> Path:
    path.write_bytes(content)
    return path


def as_text(content: bytes) -> str:
    return content.decode(errors="replace")
