"""Moves a finished build into place, touching only the files that builds have made."""

import hashlib
import json
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from loop.errors import LoopError
from site_builder.privacy.levels import Privacy

MANIFEST = ".loop-site.json"
PRIVACY_FILE = ".loop-site-privacy"
PAGES_FOLDER = "projects"
_GENERATOR = b'<meta name="generator" content="loop-replay">'
# Path -> the digests that a build may have left there. Two, if one was cut short.
_Manifest = dict[str, list[str]]


@dataclass(frozen=True)
class Changes:
    """By path within the site."""

    blocked: list[str]
    """Pages that were not written, as someone else's file has the name."""
    removed: list[str]
    exposed: list[str]
    """Files of an earlier build, edited or copied since, that show more than this site may."""


def recorded_privacy(out: Path) -> Privacy:
    """What the site was last built with."""
    record = out / PRIVACY_FILE
    if not record.exists():
        return Privacy.PUBLIC
    label = record.read_bytes().strip()
    return next((level for level in Privacy if level.label.encode() == label), max(Privacy))


def _privacy_of(page: bytes) -> Privacy:
    for level in Privacy:
        if f'<meta name="loop-site-privacy" content="{level.label}">'.encode() in page:
            return level
    return Privacy.PUBLIC


def _is_page_of_a_source(content: bytes) -> bool:
    """An index holds no rows, and is the only page without a link to one."""
    return _GENERATOR in content and b'index.html">All runs</a>' in content


class Publication:
    """Files wait in a hidden folder, and the site is unchanged until `commit`."""

    def __init__(self, out: Path, privacy: Privacy) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._out, self._privacy = out, privacy
        self._folder = tempfile.TemporaryDirectory(prefix=".loop-site-", dir=out)
        self._staging = Path(self._folder.name)
        self._digests: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def add(self, name: str, content: bytes) -> None:
        path = self._staging / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self._digests[name] = hashlib.sha256(content).hexdigest()

    def can_keep(self, name: str) -> bool:
        """Whether an earlier build left this file, and it shows no more than this site may."""
        return self._digest(name) in self._read_manifest().get(name, []) and self._is_fit(name)

    def commit(self, keep: Collection[str] = ()) -> Changes:
        """Moves the new files in, and removes those of earlier builds that are not in `keep`."""
        previous = self._read_manifest()
        found = {name: self._digest(name) for name in {*previous, *self._digests}}
        ours = {name: held for name, held in previous.items() if found[name] in held}
        # An edited page is no longer ours to replace, but is remembered for the rows it may hold.
        edited = {name: previous[name] for name in previous.keys() - ours.keys() if found[name]}
        blocked = [
            name
            for name, digest in self._digests.items()
            if name not in ours and found[name] not in (None, digest)
        ]
        made = {name: [digest] for name, digest in self._digests.items() if name not in blocked}
        for name in made:
            (self._out / name).parent.mkdir(parents=True, exist_ok=True)
        self._replace(PRIVACY_FILE, self._privacy.label)
        self._write_manifest(edited | ours | {n: ours.get(n, []) + made[n] for n in made})
        for name in made:
            (self._staging / name).replace(self._out / name)
        kept = {name: ours[name] for name in keep if name in ours}
        removed = self._remove(sorted(ours.keys() - made.keys() - kept.keys()), made)
        self._write_manifest(edited | kept | made)
        return Changes(blocked, removed, self.exposed())

    def exposed(self) -> list[str]:
        """The files that a build made, or copies of them, which show more than this site may."""
        if not self._privacy.hides_rows:
            return []
        listed = {name for name in self._read_manifest() if name.startswith(f"{PAGES_FOLDER}/")}
        copies = {
            path.relative_to(self._out).as_posix()
            for path in self._out.rglob("*.htm*")
            if path.is_file() and _is_page_of_a_source(path.read_bytes())
        }
        present = (name for name in listed | copies if (self._out / name).is_file())
        return sorted(name for name in present if not self._is_fit(name))

    def _is_fit(self, name: str) -> bool:
        return _privacy_of((self._out / name).read_bytes()) >= self._privacy

    def _remove(self, stale: list[str], made: Collection[str]) -> list[str]:
        removed = []
        for name in stale:
            # A case-blind file system may hold a new page under a stale page's name.
            if not any((self._out / name).samefile(self._out / new) for new in made):
                (self._out / name).unlink()
                removed.append(name)
        return removed

    def _digest(self, name: str) -> str | None:
        """`None` where nothing is, and empty for anything but a plain file."""
        path = self._out / name
        if path.is_symlink() or path.is_dir():
            return ""
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None

    def _read_manifest(self) -> _Manifest:
        path = self._out / MANIFEST
        if not path.exists():
            return {}
        try:
            manifest = TypeAdapter(_Manifest).validate_json(path.read_bytes())
        except ValidationError:
            raise LoopError(f"{path} is damaged; delete it and the pages that it listed") from None
        inside = (n for n in manifest if not Path(n).is_absolute() and ".." not in Path(n).parts)
        return {name: list(filter(None, manifest[name])) for name in inside}

    def _write_manifest(self, manifest: _Manifest) -> None:
        self._replace(MANIFEST, json.dumps(manifest, indent=1, sort_keys=True))

    def _replace(self, name: str, text: str) -> None:
        draft = self._staging / name
        draft.write_text(f"{text}\n", encoding="utf-8")
        draft.replace(self._out / name)
