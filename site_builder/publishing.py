"""Moves a finished build into place, touching only the files that builds have made."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from loop.errors import LoopError
from loop.events import Cancelled
from loop.outputs import move_file, remove_stale_drafts, scratch_folder
from loop.text import count
from site_builder.privacy import Privacy, PrivacyPolicy
from site_builder.sources import PAGES_FOLDER, RUNS_FOLDER, page_beside

MANIFEST = ".loop-site.json"
PRIVACY_FILE = ".loop-site-privacy"
_GENERATOR = b'<meta name="generator" content="loop-replay">'
_PUBLIC_TASK = b'<meta name="loop-site-task" content="public">'
# Each path maps to the digest that a build left there, or to two if a build was cut short.
_Manifest = dict[str, list[str]]


@dataclass(frozen=True)
class SiteChanges:
    """What publishing did to the site's files, each named by its path within the site."""

    blocked: list[str]
    """These pages were not written, because someone else's file has the name."""
    removed: list[str]
    exposed: list[str]
    """These files of an earlier build were edited or copied, and show more than the site may."""


def remembered_privacy(out: Path) -> Privacy:
    """Return the level at which the pages of public tasks were last built."""
    record = out / PRIVACY_FILE
    if not record.exists():
        return Privacy.PUBLIC
    label = record.read_bytes().strip()
    return next((level for level in Privacy if level.label.encode() == label), max(Privacy))


class Publication:
    """The folder that is published. It gains nothing until `commit`, and never holds a draft."""

    def __init__(self, out: Path, policy: PrivacyPolicy) -> None:
        self._out, self._policy = out, policy
        self._manifest = self._read_manifest()
        self.withdrawn: list[str] = []

    def own_file(self, name: str) -> bytes | None:
        """Return the file that an earlier build left there, unless it has changed since."""
        path = self._out / name
        if name not in self._manifest or path.is_symlink() or not path.is_file():
            return None
        content = path.read_bytes()
        return content if _sha256(content) in self._manifest[name] else None

    def commit(self, files: Mapping[str, bytes], keep: Collection[str] = ()) -> SiteChanges:
        """Move the new files in, and remove those of earlier builds that are not in `keep`."""
        previous, digests = self._manifest, {name: _sha256(files[name]) for name in files}
        found = {name: self._digest(name) for name in {*previous, *files}}
        ours = {name: held for name, held in previous.items() if found[name] in held}
        # An edited page is no longer ours to replace, but is remembered for the rows it may hold.
        edited = {name: previous[name] for name in previous.keys() - ours.keys() if found[name]}
        blocked = [n for n in files if n not in ours and found[n] not in (None, digests[n])]
        made = {name: [digests[name]] for name in files if name not in blocked}
        kept = {name: ours[name] for name in keep if name in ours}
        meanwhile = edited | ours | {name: ours.get(name, []) + made[name] for name in made}
        self._move_in(
            [
                self._privacy_file,
                (MANIFEST, _manifest_file(meanwhile)),
                *((name, files[name]) for name in made if found[name] != digests[name]),
            ]
        )
        removed = self._remove(sorted(ours.keys() - made.keys() - kept.keys()), made)
        self._manifest = edited | kept | made
        self._move_in([(MANIFEST, _manifest_file(self._manifest))])
        removed += [name for name in self.withdrawn if name not in made]
        return SiteChanges(blocked, sorted(removed), self.exposed())

    def withdraw(self) -> None:
        """Remove the unedited files of earlier builds that show more than the site now may."""
        for name in filter(self.own_file, self.exposed()):
            # A file that cannot be removed stays exposed, and is reported as that.
            with suppress(OSError):
                (self._out / name).unlink()
                self.withdrawn.append(name)
        if self.withdrawn:
            self._move_in([self._privacy_file])

    def remove_leftovers(self) -> None:
        """Delete the drafts of killed builds, which earlier releases kept inside the site."""
        for folder in self._out.glob(".loop-site-????????"):
            shutil.rmtree(folder, ignore_errors=True)
        for name in ("", PAGES_FOLDER, RUNS_FOLDER):
            remove_stale_drafts(self._out / name)
        remove_stale_drafts(self._out.resolve().parent)

    def exposed(self) -> list[str]:
        """List the built files, and copies of them, that show more than the site may."""
        if not self._policy.private_tasks.hides_rows:
            return []
        listed = {name for name in self._manifest if name.startswith(f"{PAGES_FOLDER}/")}
        copies = {
            path.relative_to(self._out).as_posix()
            for path in self._out.rglob("*.htm*")
            if path.is_file() and _is_page_of_a_source(path.read_bytes())
        }
        present = (name for name in listed | copies if (self._out / name).is_file())
        return sorted(name for name in present if not self._is_private_enough(name))

    @property
    def _privacy_file(self) -> tuple[str, bytes]:
        return PRIVACY_FILE, f"{self._policy.public_tasks.label}\n".encode()

    def _move_in(self, files: list[tuple[str, bytes]]) -> None:
        """Write every file before moving the first, so that a full disk changes nothing."""
        beside = self._out.resolve().parent
        is_usable = os.access(beside, os.W_OK) or not beside.exists()
        with scratch_folder(beside if is_usable else Path(tempfile.gettempdir())) as drafts:
            for number, (_, content) in enumerate(files):
                (drafts / str(number)).write_bytes(content)
            for number, (name, _) in enumerate(files):
                move_file(drafts / str(number), self._out / name)

    def _is_private_enough(self, name: str) -> bool:
        """Tell whether a file may stay. A card holds no row, and a log goes by its page."""
        if name.endswith(".png"):
            return True
        page = self._out / (page_beside(name) if name.endswith(".gz") else name)
        content = page.read_bytes() if page.is_file() else b""
        shown = Privacy.PUBLIC if name.endswith(".gz") else _privacy_of(content)
        return shown >= self._policy.level(is_public=_PUBLIC_TASK in content)

    def _remove(self, stale: list[str], made: Collection[str]) -> list[str]:
        removed = []
        for name in stale:
            # A case-blind file system may hold a new page under a stale page's name.
            if not any((self._out / name).samefile(self._out / new) for new in made):
                (self._out / name).unlink()
                removed.append(name)
        return removed

    def _digest(self, name: str) -> str | None:
        """Hash a file. The result is `None` if it is missing, and empty for a link or a folder."""
        path = self._out / name
        if path.is_symlink() or path.is_dir():
            return ""
        return _sha256(path.read_bytes()) if path.exists() else None

    def _read_manifest(self) -> _Manifest:
        path = self._out / MANIFEST
        if not path.exists():
            return {}
        try:
            manifest = TypeAdapter(_Manifest).validate_json(path.read_bytes())
        except ValidationError:
            raise LoopError(
                f"the pages in {self._out} may show private data, and cannot be replaced because "
                f"{path} is damaged; delete it and the pages that it listed"
            ) from None
        inside = (n for n in manifest if not Path(n).is_absolute() and ".." not in Path(n).parts)
        return {name: list(filter(None, manifest[name])) for name in inside}


@contextmanager
def publishing(out: Path, policy: PrivacyPolicy) -> Iterator[Publication]:
    """Open the published folder for a build.

    Pages that show too much are removed before the build begins, so that they are gone however it
    ends. An error then leads with any such page that is still there.
    """
    publication = Publication(out, policy)
    try:
        publication.withdraw()
        publication.remove_leftovers()
        yield publication
    except Cancelled:
        raise
    except (LoopError, OSError) as error:
        lines = [*(exposure_error(out / name) for name in publication.exposed()), str(error)]
        if publication.withdrawn:
            files = count(len(publication.withdrawn), "file")
            lines.append(f"Removed {files} from {out} that showed more than this build may.")
        if len(lines) == 1:
            raise
        raise LoopError("\n".join(lines)) from error


def exposure_error(path: Path) -> str:
    return (
        f"{path} is from an earlier build and may show private data; delete it before you publish"
    )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _manifest_file(manifest: _Manifest) -> bytes:
    return f"{json.dumps(manifest, indent=1, sort_keys=True)}\n".encode()


def _privacy_of(page: bytes) -> Privacy:
    for level in Privacy:
        if f'<meta name="loop-site-privacy" content="{level.label}">'.encode() in page:
            return level
    return Privacy.PUBLIC


def _is_page_of_a_source(content: bytes) -> bool:
    """Recognize a page of ours other than the index, which holds no rows."""
    is_linked = b'index.html">All runs</a>' in content or b'<body class="embed">' in content
    return _GENERATOR in content and is_linked
