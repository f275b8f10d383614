"""The one folder that the server may read and write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from loop.agents.mcp.failures import Refusal
from loop.errors import LoopError


@dataclass(frozen=True)
class Workspace:
    root: Path
    id: str

    @classmethod
    def open(cls, folder: Path, name: str | None) -> "Workspace":
        if not folder.is_dir():
            raise LoopError(f"{folder}: no such folder")
        return cls(folder.resolve(), name or folder.resolve().name)

    @property
    def records(self) -> Path:
        return self.path("promptops/runs/mcp")

    def path(self, given: str | Path) -> Path:
        """It need not exist."""
        path = self.root / given
        inside = "\0" not in str(path) and ".." not in path.parts and path.is_relative_to(self.root)
        if not inside or any(part.is_symlink() for part in (path, *path.parents)):
            raise Refusal("unsafe_ref", "a path must be in the workspace, with no .. and no link")
        return path

    def existing(self, given: str | Path) -> Path:
        path = self.path(given)
        if not path.exists():
            raise Refusal("asset_not_found", f"the workspace has no {self.name(path)}")
        return path

    def output(self, given: str | Path) -> Path:
        """Never a hidden folder, where git and the agents keep what they run."""
        path = self.path(given)
        if path == self.root or any(part[0] == "." for part in path.relative_to(self.root).parts):
            raise Refusal("unsafe_ref", "write to a visible folder inside the workspace")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.records.mkdir(parents=True, exist_ok=True)
        try:
            claim = FileLock(self.path(self.records / "server.lock")).acquire(timeout=0)
        except Timeout:
            raise LoopError(f"workspace_busy: another server is using {self.root}") from None
        with claim:
            yield
