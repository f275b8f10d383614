"""The eval protocol's JSON and YAML, as `loop validate` and `loop digest` read them."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from fuzz.target import FIXTURES, ROOT, Target, saved
from loop.errors import LoopError
from loop.evals.inputs.documents import digest_file
from loop.evals.validation import validate

_STARTER = ROOT / "loop" / "evals" / "starter"
_RUN = FIXTURES / "evals-1" / "promptops" / "runs" / "candidate"
_FOLDERS = ("prompts", "suites", "evaluators", "policies", "evals", "datasets")


def _yaml() -> list[bytes]:
    return [path.read_bytes() for path in sorted(_STARTER.glob("*/*.yaml"))]


def _json() -> list[bytes]:
    files = [_STARTER / "datasets" / "triage.jsonl", *sorted(_RUN.glob("*.json"))]
    return [path.read_bytes() for path in files]


def _read(suffixes: tuple[str, ...], content: bytes, folder: Path) -> None:
    for kind in _FOLDERS:
        (folder / "promptops" / kind).mkdir(parents=True, exist_ok=True)
        path = saved(content, folder / "promptops" / kind / f"a{suffixes[kind == 'datasets']}")
        with suppress(LoopError):
            validate(path)
    digest_file(path)


TARGETS = {
    "eval-yaml": Target(_yaml, partial(_read, (".yaml", ".yaml"))),
    "eval-json": Target(_json, partial(_read, (".json", ".jsonl"))),
}
