"""What the eval functions share: where a caller's paths start, and how a failure reaches them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from loop.errors import LoopError
from loop.guard.evals.reports.files import CiFiles
from loop.guard.evals.running.preparation import NoAdapter
from loop.redaction import redact

StrPath = str | PathLike[str]


def starting_at(project: StrPath | None) -> Path:
    here = Path(project or "")
    if not here.is_dir():
        raise LoopError(f"{here}: no such folder")
    return here


def under(here: Path, path: StrPath | None) -> Path | None:
    return None if path is None else here / path


def model_names(models: str | Sequence[str]) -> list[str]:
    given = [models] if isinstance(models, str) else models
    names = [name.strip() for listed in given for name in listed.split(",")]
    if not all(names):
        raise LoopError("--models has an empty name")
    return names


def status_of(error: Exception) -> str:
    return "unsupported" if isinstance(error, NoAdapter) else "error"


@contextmanager
def reporting_to(
    here: Path, junit: StrPath | None = None, markdown: StrPath | None = None
) -> Iterator[CiFiles]:
    """A failure loses any secret that it quotes from an adapter, and reaches CI's files too."""
    files = CiFiles(under(here, junit), under(here, markdown))
    files.check()
    try:
        yield files
    except (LoopError, OSError) as error:
        reason = redact(str(error))
        with suppress(LoopError, OSError):  # The first failure is the one to tell of.
            files.write_error(status_of(error), reason)
        if isinstance(error, OSError):
            raise LoopError(reason) from error
        error.args = (reason,)
        raise
