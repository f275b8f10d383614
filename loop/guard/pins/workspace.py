"""Where a project keeps a prompt, on disk and in each of its commits."""

from pathlib import Path, PurePosixPath

from loop.errors import LoopError

_SUFFIXES = (".yaml", ".yml", ".json")


def project_root(start: Path) -> Path | None:
    """The nearest folder that has a promptops/ or is a repository's root."""
    marks = ("promptops", ".git")
    folders = (start, *start.parents)
    return next((f for f in folders if any((f / mark).exists() for mark in marks)), None)


def prompt_paths(prompt_id: str) -> list[str]:
    """From the project's root, in the order in which they are tried."""
    name = PurePosixPath(prompt_id)
    escapes = name.is_absolute() or ".." in name.parts or "\\" in prompt_id
    if escapes or not name.parts or not prompt_id.isprintable():
        raise LoopError(f"{prompt_id!r} is not a prompt's id")
    stems = (f"prompts/{name}", f"prompts/{name}/prompt", f"evals/{name}")
    return [f"promptops/{stem}{suffix}" for stem in stems for suffix in _SUFFIXES]


def prompt_file(root: Path, prompt_id: str) -> Path | None:
    return next((root / path for path in prompt_paths(prompt_id) if (root / path).is_file()), None)
