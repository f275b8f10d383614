"""The words of one page. Every text that may hold a row reaches the page through here."""

from collections.abc import Callable
from typing import TypeVar

from loop.analysis.verification import Mismatch, Verification
from site_builder.privacy.levels import Privacy
from site_builder.privacy.rows import RowIndex
from site_builder.privacy.scrubber import Scrubber, SourceText

Shown = TypeVar("Shown")


class PageWords:
    def __init__(self, privacy: Privacy, own: SourceText, scrubber: Callable[[], Scrubber]) -> None:
        """`scrubber` gives the site's, which is costly, and needed only for masked prose."""
        self.privacy = privacy
        self._rows, self._scrubber = RowIndex(own.texts, own.ids), scrubber
        self._masked: set[str] = set()

    def if_public(self, value: Shown) -> Shown | None:
        """For rows, replies and notices."""
        return None if self.privacy.hides_rows else value

    def note(self, text: str) -> str:
        """For a name, or for the user's description of a run."""
        return self._rows.without_copies(text) if self.privacy.hides_rows else text

    def prose(self, text: str) -> str:
        """For a prompt, and for anything that a proposer wrote. Empty where that is private."""
        if self.privacy.hides_prompts:
            return ""
        if self.privacy.hides_rows:
            text = self._scrubber().prose(text)
            self._masked.add(text)
        return text

    def verification(self, verification: Verification) -> Verification:
        """A mismatch may quote a row, so a private page gives only its place."""
        mismatch = verification.mismatch
        if not (mismatch and self.privacy.hides_rows):
            return verification
        field = mismatch.field.partition(".")[0]
        mismatch = Mismatch(mismatch.line, field, "it does not follow from the rest")
        return Verification(mismatch, verification.checked, verification.unchecked)

    def needs_review(self, name: str) -> list[str]:
        """The rows' words that the page's masked prose still holds, all of them."""
        words = self._scrubber().row_words_in(self._masked) if self._masked else []
        return [f"in {name}, words that rows hold too: {', '.join(words)}"] if words else []
