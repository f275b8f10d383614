"""Finds a project's config, its promptops/ folder, its adapters and the file behind a reference."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import SUFFIXES, Document, read_document
from loop.evals.inputs.specs import AdapterSpec, Config
from loop.evals.inputs.syntax import shown_path
from loop.redaction import redact

TREE = "promptops"
CONFIG_NAMES = ("promptops.config.yaml", "promptops.config.yml")
# An asset has one of these names when it has a folder to itself.
_INNER_NAMES = {
    "datasets": ("dataset.jsonl", "cases.jsonl"),
    "prompts": ("prompt.json", "prompt.yaml", "prompt.yml"),
}

BUILTIN = "builtin"
_BUILTIN_MODULE = "loop.evals.builtin"
# Baselines pin its digest, so it holds no path and does not follow the package's version.
BUILTIN_SPEC = AdapterSpec(
    id="loop-builtin",
    type="harness_adapter",
    version="1.0.0",
    execution_mode="measured",
    capabilities=["run_suite"],
    entrypoint=f"python -m {_BUILTIN_MODULE}",
)
_SECRET_ARGUMENT = re.compile(
    r"(?im)^(?:-[\w-]*|\w*(?=\w+=))(?:key|token|secret|password)[=\n](?:Bearer )?([^-\n].{7,})$"
)
# An adapter may start a line with these: how many more trials are done, or a word for the user.
PROGRESS_MARK, NOTICE_MARK = "loop-progress: ", "loop-notice: "


@dataclass(frozen=True)
class Project:
    root: Path
    """The folder that holds promptops/ and derived-index/. Adapters run here."""
    tree: Path
    config_file: Path | None
    here: Path = Path()
    """The folder at which the caller's paths start."""

    @classmethod
    def find(cls, start: Path) -> "Project":
        """Finds the nearest folder, at or above `start`, that has promptops/ or a config."""
        folders = (start.resolve(), *start.resolve().parents)
        root = next((f for f in folders if (f / TREE).is_dir() or _config_in(f)), folders[0])
        config_file = next(filter(None, map(_config_in, folders)), None)
        flat = not (root / TREE).is_dir() and (root / "suites").is_dir()
        return cls(root, root if flat else root / TREE, config_file, start)

    @classmethod
    def owning(cls, path: Path) -> "Project":
        """Finds the project of a file or folder, also in a tree that is not named promptops."""
        path = path.resolve()
        project = cls.find(path if path.is_dir() else path.parent)
        tree = next((f for f in (path, *path.parents[:2]) if (f / "suites").is_dir()), None)
        if tree is None or path == project.root or path.is_relative_to(project.tree):
            return project
        return cls(tree, tree, project.config_file)

    @classmethod
    def for_run(cls, folder: Path, here: Path) -> "Project":
        """Finds the project that the user is in or, failing that, the one that the run is in."""
        own, other = cls.find(here), cls.find(folder)
        return replace(other, here=here) if other.tree.is_dir() and not own.tree.is_dir() else own

    def owner_of(self, path: Path) -> "Project":
        """Finds the project of a suite that the caller named, and keeps the caller's config."""
        owner = self.owning(path)
        if not owner.tree.is_dir():
            return self
        return replace(owner, config_file=self.config_file or owner.config_file, here=self.here)

    def read_config(self) -> Document | None:
        document = read_document(self.config_file) if self.config_file else None
        return document if document and document.value is not None else None

    @property
    def config(self) -> Config:
        document = self.read_config()
        return document.parse(Config) if document else Config()

    def locate(self, kind: str, given: str) -> Path:
        """Finds the file that a caller names, by a path or by a reference."""
        path = self.here / given
        return path if path.is_file() or Path(given).is_absolute() else self.resolve(kind, given)

    def resolve(self, kind: str, reference: str) -> Path:
        """Finds the file behind a reference: by its name under promptops/KIND/, then by `id`."""
        base, name = self.tree / kind, PurePosixPath(reference)
        if name.is_absolute() or ".." in name.parts or set(reference) & set("\\\0"):
            raise LoopError(f"{reference} points outside {shown_path(base)}")
        candidates = [base / f"{reference}{suffix}" for suffix in ("", *SUFFIXES)]
        candidates += [base / reference / inner for inner in _INNER_NAMES.get(kind, ())]
        found = next((path for path in candidates if path.is_file()), None)
        found = found or _find_by_id(base, reference)
        if kind == "datasets" and found.suffix != ".jsonl":
            found = _cases_beside(found)
        if not found.resolve().is_relative_to(base.resolve()):
            raise LoopError(f"{shown_path(found)} links outside {shown_path(base)}")
        return found


def tree_in(folder: Path) -> Path:
    """Returns where new files go when the user names this folder."""
    return folder if folder.resolve().name == TREE else folder / TREE


def cd_to(tree: Path) -> list[str]:
    """Returns the command, if one is needed, that puts the user in the tree's project."""
    root = tree.resolve().parent
    return [] if root == Path.cwd() else [f"cd {shlex.quote(shown_path(root))}"]


def asset_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _config_in(folder: Path) -> Path | None:
    return next((folder / name for name in CONFIG_NAMES if (folder / name).is_file()), None)


def _find_by_id(base: Path, reference: str) -> Path:
    matches, unread = [], []
    for path in asset_files(base):
        if path.suffix != ".jsonl":
            try:
                value = read_document(path).value
            except LoopError as error:
                unread.append(f"; {error}")
                continue
            if isinstance(value, dict) and value.get("id") == reference:
                matches.append(path)
    if len(matches) > 1:
        raise LoopError(f"{' and '.join(map(shown_path, matches))} share the id {reference}")
    if not matches:
        raise LoopError(
            f"no file in {shown_path(base)} has the name or id {reference}{''.join(unread[:1])}"
        )
    return matches[0]


def _cases_beside(manifest: Path) -> Path:
    stem = manifest.stem.removesuffix(".manifest")
    for name in (f"{stem}.jsonl", *_INNER_NAMES["datasets"]):
        if manifest.with_name(name).is_file():
            return manifest.with_name(name)
    raise LoopError(f"{shown_path(manifest)} has no {stem}.jsonl of cases beside it")


@dataclass(frozen=True)
class Adapter:
    """An adapter's identity, and the command that starts it."""

    spec: AdapterSpec
    digest: str
    command: list[str]

    @property
    def is_builtin(self) -> bool:
        return self.spec is BUILTIN_SPEC

    @property
    def secrets(self) -> list[str]:
        """Lists the secrets in the entrypoint, as in `--api-key VALUE`."""
        return _SECRET_ARGUMENT.findall("\n".join(self.command))

    def without_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[entrypoint]")
        return redact(text)


def load_adapter(given: str, project: Project, builtin_flags: Sequence[str] = ()) -> Adapter:
    if given == BUILTIN:
        # -P keeps the user's own modules, in the folder where it runs, from shadowing ours.
        command = [sys.executable, "-P", "-m", _BUILTIN_MODULE, *builtin_flags]
        return Adapter(BUILTIN_SPEC, digest_value(BUILTIN_SPEC.model_dump()), command)
    if builtin_flags:
        raise LoopError(f"{builtin_flags[0].partition('=')[0]} needs --adapter builtin")
    near = (path for path in (project.here / given, project.root / given) if path.is_file())
    document = read_document(next(near, None) or project.locate("harnesses", given))
    spec = document.parse(AdapterSpec)
    return Adapter(spec, digest_value(document.value), shlex.split(spec.entrypoint))
