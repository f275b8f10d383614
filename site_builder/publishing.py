"""Moves a finished build into place, touching only the files that builds have made."""

import hashlib
import json
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from loop.errors import LoopError

MANIFEST = ".loop-site.json"
# Path -> the digests that a build may have left there. Two, if one was cut short.
_Manifest = dict[str, list[str]]


class Publication:
    """Files wait in a hidden folder, and the site is unchanged until `commit`."""

    def __init__(self, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._out = out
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

    def commit(self, keep: Collection[str] = ()) -> list[str]:
        """Removes stale files not in `keep`. Returns the names that someone else's files hold."""
        previous = self._read_manifest()
        ours = {name: held for name, held in previous.items() if self._digest(name) in held}
        blocked = [
            name
            for name, digest in self._digests.items()
            if name not in ours and self._digest(name) not in (None, digest)
        ]
        made = {name: [digest] for name, digest in self._digests.items() if name not in blocked}
        for name in made:
            (self._out / name).parent.mkdir(parents=True, exist_ok=True)
        self._write_manifest(ours | {name: ours.get(name, []) + made[name] for name in made})
        for name in made:
            (self._staging / name).replace(self._out / name)
        kept = {name: ours[name] for name in keep if name in ours}
        for name in ours.keys() - made.keys() - kept.keys():
            # A case-blind file system may hold a new page under a stale page's name.
            if not any((self._out / name).samefile(self._out / new) for new in made):
                (self._out / name).unlink()
        self._write_manifest(kept | made)
        return blocked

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
        draft = self._staging / MANIFEST
        draft.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n", encoding="utf-8")
        draft.replace(self._out / MANIFEST)
