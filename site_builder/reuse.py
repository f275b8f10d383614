"""Keeps the pages of the last build whose logs and settings have not changed.

The site itself is the cache. Its record holds only what the pages show, and digests.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from loop.folders import bundled_folder
from loop.runlog.lines import log_kind
from site_builder.pages.page import SHOWCASE, PageSummary
from site_builder.paths import paths_of
from site_builder.privacy.levels import Privacy
from site_builder.publishing import Publication
from site_builder.settings import SiteSettings
from site_builder.sources import comparison_logs

RECORD = ".loop-site-pages.json"


@dataclass(frozen=True)
class _KeptPage:
    key: str
    summary: PageSummary
    files: list[str]


_ENTRIES = TypeAdapter(dict[str, _KeptPage])


class EarlierPages:
    def __init__(self, publication: Publication, keys: Mapping[str, str]) -> None:
        self._publication, self._keys = publication, keys
        try:
            self._entries = _ENTRIES.validate_json(publication.own_file(RECORD) or b"{}")
        except ValidationError:
            self._entries = {}

    def get(self, name: str) -> tuple[PageSummary, dict[str, bytes]] | None:
        """A source's summary and files, if this build would make the same ones."""
        entry = self._entries.get(name)
        if entry is None or entry.key != self._keys.get(name):
            return None
        files = {path: own for path in entry.files if (own := self._publication.own_file(path))}
        return (entry.summary, files) if len(files) == len(entry.files) else None

    def record(self, summaries: Mapping[str, PageSummary], files: Mapping[str, bytes]) -> bytes:
        """A warning names paths and may quote a row, so a page that has one is never kept."""
        entries = {
            name: _KeptPage(self._keys[name], summary, [x for x in paths_of(name) if x in files])
            for name, summary in sorted(summaries.items())
            if name in self._keys and not summary.warnings
        }
        return _ENTRIES.dump_json(entries)


def page_keys(sources: Mapping[str, Path], settings: SiteSettings, look: str) -> dict[str, str]:
    """For each run, a digest of all that its page depends on. Other kinds are quick to build.

    `look` is the owner's style sheet and the Plotly bundle. Masked pages have no key, since they
    depend on every source.
    """
    policy = settings.privacy
    if Privacy.NO_ROWS in (policy.public_tasks, policy.private_tasks):
        return {}
    runs = {name: path for name, path in sources.items() if log_kind(path) == "run"}
    # A run's page shows the later logs that settle or recheck it, and links to their pages.
    later = comparison_logs(sources.values(), {path.parent for path in runs.values()})
    names = {path: name for name, path in sources.items()}
    shared = [
        _program_digest(),
        [policy.public_tasks, policy.private_tasks, SHOWCASE in sources],
        [settings.title, settings.base_url, settings.home, _digest([look.encode()])],
        sorted([_file_digest(path), path.name, names.get(path, "")] for path in later),
    ]
    return {
        name: _digest([json.dumps([shared, path.name, _file_digest(path)]).encode()])
        for name, path in runs.items()
    }


@cache
def _program_digest() -> str:
    """Of the code itself, since a checkout changes under one version number."""
    root = Path(__file__).parent.parent
    code = [path for name in ("loop", "site_builder") for path in (root / name).rglob("*.py")]
    templates = bundled_folder("site_builder", "templates").rglob("*.*")
    versions = [version(name).encode() for name in ("numpy", "jinja2", "pillow")]
    return _digest([*versions, *(path.read_bytes() for path in sorted([*code, *templates]))])


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
