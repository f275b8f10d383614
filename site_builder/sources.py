"""Finds the logs and eval runs that a build was given, and names the files made from each."""

import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from loop.runlog.reader import RunLog, is_foreign, log_kind

PAGES_FOLDER, RUNS_FOLDER = "projects", "projects/runs"
INDEX, FEATURED = "index.html", f"{PAGES_FOLDER}/loop-replay.html"
EMBED_ENDING = ".embed"


def page_path(name: str) -> str:
    return f"{RUNS_FOLDER}/{name}.html"


def embed_path(name: str) -> str:
    return page_path(name + EMBED_ENDING)


def card_path(name: str) -> str:
    return f"{RUNS_FOLDER}/{name}.png"


def log_path(name: str) -> str:
    return f"{RUNS_FOLDER}/{name}.jsonl.gz"


def paths_of(name: str) -> list[str]:
    """List every file that the site may have for one source."""
    return [path(name) for path in (page_path, embed_path, card_path, log_path)]


def page_beside(log: str) -> str:
    return log.removesuffix(".jsonl.gz") + ".html"


def find_sources(given: Sequence[Path], skipped: Collection[Path] = ()) -> dict[str, Path]:
    """Map page names to sources. A name gets its folder's as a prefix only if it is shared."""
    unique = {path.resolve(): path for source in given for path in _expand(source)}
    paths = [unique[real] for real in sorted(unique) if unique[real] not in skipped]
    uses = Counter(_folded(_name(path)) for path in paths)
    taken = {name for name, count in uses.items() if count == 1}
    named = {}
    for path in paths:
        name = _name(path)
        if uses[_folded(name)] > 1:
            name = stem = f"{_name(path.resolve().parent)}-{name}"
            number = 1
            while _folded(name) in taken:
                name = f"{stem}-{(number := number + 1)}"
            taken.add(_folded(name))
        named[name] = path
    return named


def foreign_files(given: Sequence[Path]) -> list[Path]:
    """List the files in these folders that are no logs of ours, unless one was named itself."""
    found = (path for source in given for path in _expand(source))
    return [path for path in found if path not in given and path.is_file() and is_foreign(path)]


def comparison_logs(sources: Iterable[Path], folders: Iterable[Path]) -> list[Path]:
    """List the logs among these sources, and in these folders, that may settle or recheck a run."""
    beside = (path for folder in folders for path in folder.glob("*.jsonl"))
    unique = {path.resolve(): path for path in (*beside, *sources) if path.is_file()}
    return [unique[real] for real in sorted(unique) if log_kind(real) not in (RunLog, None)]


def is_eval_run(path: Path) -> bool:
    """Recognize an eval run by a file's name, so that a site of logs never imports the evals."""
    return (path / "run_request.json").is_file()


def _expand(source: Path) -> Iterator[Path]:
    if not source.is_dir() or is_eval_run(source):
        yield source
        return
    for path in sorted(source.iterdir()):
        is_log = path.suffix.lower() == ".jsonl" and not path.is_dir()
        if not path.name.startswith(".") and (is_log or is_eval_run(path)):
            yield path


def _name(path: Path) -> str:
    name = path.resolve().name if path.is_dir() else path.stem
    if name.lower().endswith(EMBED_ENDING):
        # That is the name of another page's compact view.
        name = "-".join(name.rsplit(".", 1))
    return os.fsencode(name).decode(errors="replace")


def _folded(name: str) -> str:
    # Some file systems and hosts tell neither letter case nor Unicode form apart.
    return unicodedata.normalize("NFC", name).casefold()
