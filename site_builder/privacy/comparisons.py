"""The words of a comparison or a settlement that a page may show."""

from collections.abc import Iterable
from typing import TypeVar

from loop.analysis.verification import Verification
from site_builder.privacy.levels import Privacy
from site_builder.privacy.mismatches import without_quotation
from site_builder.privacy.scrubber import Scrubber

Shown = TypeVar("Shown")


class ComparisonWords:
    """Such a page gets every text that may hold a row from one of these methods."""

    def __init__(self, texts: Iterable[str], labels: Iterable[str], privacy: Privacy) -> None:
        self.is_private = privacy.hides_rows
        self._scrubber = Scrubber(texts if self.is_private else (), labels=labels)

    def if_public(self, value: Shown) -> Shown | None:
        """Rows and notices. Prompts too: they may quote rows that this log does not hold."""
        return None if self.is_private else value

    def note(self, text: str) -> str:
        """A name, or a description of the question."""
        return self._scrubber.note(text) if self.is_private else text

    def verification(self, verification: Verification) -> Verification:
        return without_quotation(verification) if self.is_private else verification
