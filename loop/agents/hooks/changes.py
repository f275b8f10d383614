"""Checks the promptops files that changed in a session, and keeps a receipt for each check.

A file that breaks its own schema is an error. A fault between files is only a warning, since the
agent may be about to write the other one.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loop.errors import LoopError
from loop.outputs import ANYTHING, OutputError, write_file

RECORDS = "promptops/runs/hook-validations"
_WATCHED_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".py")
_GIT_SECONDS = 10

Stamps = dict[str, list[int]]
"""Maps each file to its time and size."""

_KINDS = {
    "prompts": "prompt-spec",
    "datasets": "dataset-case",
    "evaluators": "evaluator",
    "suites": "suite",
    "evals": "quick-eval",
    "policies": "regression-policy",
    "harnesses": "harness-adapter",
}


class Faults(NamedTuple):
    errors: list[str]
    warnings: list[str]


class ChangeTracker:
    def __init__(self, root: Path, session_id: object) -> None:
        name = re.sub(r"[^\w-]", "_", str(session_id))[:100]
        self._root = root
        self._state_file = root / RECORDS / "state" / f"{name}.json"
        self._now = _stamps(root)
        self._before: Stamps | None = None
        self._clean: Stamps = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            state = json.loads(self._state_file.read_bytes())
            self._before, self._clean = dict(state["files"]), dict(state["clean"])

    def changed(self) -> list[str]:
        if self._before is None:
            return self.uncommitted()
        return [file for file, stamp in self._now.items() if self._before.get(file) != stamp]

    def uncommitted(self) -> list[str]:
        """Lists the files that Git has not committed or, outside a repository, every file."""
        if not self._now:
            return []
        import subprocess

        command = [
            "git",
            "--no-optional-locks",
            "status",
            "--porcelain",
            "-z",
            "-uall",
            "promptops",
        ]
        try:
            listed = subprocess.check_output(
                command, cwd=self._root, stderr=subprocess.DEVNULL, timeout=_GIT_SECONDS
            )
        except (OSError, subprocess.SubprocessError):
            return [*self._now]
        return [file for file in self._now if os.fsencode(file) + b"\0" in listed]

    def check(self, files: list[str], event: str) -> Faults:
        faults = Faults([], [])
        for file in files:
            if self._clean.get(file) != self._now[file]:
                errors, warnings = check_file(self._root, file)
                faults.errors.extend(errors)
                faults.warnings.extend(warnings)
                if not errors:
                    self._clean[file] = self._now[file]
        if files or self._before is None:
            self.save()
        if files:
            self._write(*_receipt(self._root, event, files, faults))
        return faults

    def save(self) -> None:
        if (self._root / "promptops").is_dir():
            self._write(self._state_file, {"files": self._now, "clean": self._clean})

    @staticmethod
    def _write(path: Path, record: object) -> None:
        # A record that cannot be kept must not hide the check's result.
        with suppress(OutputError):
            write_file(path, json.dumps(record, indent=2), replaces=ANYTHING)


def _receipt(root: Path, event: str, files: list[str], faults: Faults) -> tuple[Path, object]:
    """Returns a receipt's path and content. It has only names and counts, as a fault may quote."""
    from datetime import UTC, datetime

    now = datetime.now(UTC)
    errors, warnings = len(faults.errors), len(faults.warnings)
    return root / RECORDS / "reports" / f"{now:%Y%m%dT%H%M%S.%fZ}-{os.urandom(4).hex()}.json", {
        "schema_version": "1.0",
        "record_type": "apastra-hook-validation",
        "recorded_at": now.isoformat(),
        "event": event,
        "status": "failed" if errors else "warning" if warnings else "passed",
        "files": sorted(files),
        "counts": {"checked": len(files), "errors": errors, "warnings": warnings},
    }


def _stamps(root: Path) -> Stamps:
    stamps = {}
    for folder, subfolders, names in os.walk(root / "promptops"):
        place = Path(folder).relative_to(root).as_posix()
        unwatched = ("runs" if place == "promptops" else "", "node_modules", "__pycache__")
        subfolders[:] = [name for name in subfolders if name not in unwatched and name[0] != "."]
        for name in names:
            if name.endswith(_WATCHED_SUFFIXES) and not name.startswith("."):
                with suppress(OSError):
                    stat = Path(folder, name).stat()
                    stamps[f"{place}/{name}"] = [stat.st_mtime_ns, stat.st_size]
    return stamps


def check_file(root: Path, file: str) -> Faults:
    try:
        if file.endswith(".py"):
            import ast  # Most events check no file, and should not wait for this.

            ast.parse((root / file).read_bytes())
            return Faults([], [])
        return _check_document(root, Path(file))
    except SyntaxError as error:
        return Faults([f"{file}:{error.lineno}: {error.msg}"], [])
    except (LoopError, ValueError) as error:
        return Faults([str(error)], [])


def _check_document(root: Path, file: Path) -> Faults:
    from loop.evals.validation import digest, validate

    if file.stem == "consumption":
        manifest = validate(file, kind="consumption-manifest", project=root)
        return Faults([*map(str, manifest.problems)], [])
    kind = _KINDS.get(file.parts[1])
    if kind is None:
        digest(file, project=root)
        return Faults([], [])
    in_project = validate(file, project=root)
    if in_project.problems and (errors := validate(file, kind=kind, project=root).problems):
        return Faults([*map(str, errors)], [])
    return Faults([], [*map(str, (*in_project.problems, *in_project.warnings))])
