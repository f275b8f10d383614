"""What a page may know of the site that it stands in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from site_builder.privacy.levels import PrivacyPolicy
from site_builder.privacy.scrubber import Scrubber, SourceText
from site_builder.privacy.words import PageWords
from site_builder.sources import comparison_logs


@dataclass(frozen=True)
class SiteContext:
    sources: Mapping[str, Path]
    """By page name."""
    policy: PrivacyPolicy
    scrubber: Callable[[], Scrubber]
    _later: dict[Path, list[Path]] = field(default_factory=dict)

    def words(self, text: SourceText, is_public: bool) -> PageWords:
        return PageWords(self.policy.level(is_public), text, self.scrubber)

    def later_logs(self, folder: Path) -> list[Path]:
        """The comparisons and settlements in the site, and in this folder."""
        if folder not in self._later:
            self._later[folder] = comparison_logs(self.sources.values(), [folder])
        return self._later[folder]

    def name_of(self, path: Path) -> str | None:
        """`None` for a log that has no page here."""
        wanted = path.resolve()
        return next((name for name, own in self.sources.items() if own.resolve() == wanted), None)

    def name_of_file(self, file: str, near: Path) -> str | None:
        """Of the log that another names: the one beside it, or else the only one of that name."""
        namesakes = {name: path for name, path in self.sources.items() if path.name == file}
        beside = [
            x for x, path in namesakes.items() if path.resolve().parent == near.resolve().parent
        ]
        return next(iter(beside or (namesakes if len(namesakes) == 1 else [])), None)
