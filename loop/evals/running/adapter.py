"""An adapter's identity, and running it: no shell, a timeout, and no process left behind."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import read_document
from loop.evals.inputs.project import Project
from loop.evals.inputs.request import REQUEST_FILE
from loop.evals.inputs.specs import AdapterSpec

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
_TAIL_BYTES = 2000
_LONGEST_WAIT = 30 * 24 * 3600


class AdapterCrashed(LoopError):
    pass


@dataclass(frozen=True)
class Adapter:
    spec: AdapterSpec
    digest: str
    command: list[str]

    @property
    def is_builtin(self) -> bool:
        return self.spec is BUILTIN_SPEC


def load_adapter(given: str, project: Project, builtin_flags: Sequence[str] = ()) -> Adapter:
    if given == BUILTIN:
        # -P keeps the user's own modules, in the folder where it runs, from shadowing ours.
        command = [sys.executable, "-P", "-m", _BUILTIN_MODULE, *builtin_flags]
        return Adapter(BUILTIN_SPEC, digest_value(BUILTIN_SPEC.model_dump()), command)
    if builtin_flags:
        raise LoopError(f"{builtin_flags[0].partition('=')[0]} needs --adapter builtin")
    from_root = project.root / given
    path = from_root if from_root.is_file() and not Path(given).is_file() else None
    document = read_document(path or project.locate("harnesses", given))
    spec = document.parse(AdapterSpec)
    return Adapter(spec, digest_value(document.value), shlex.split(spec.entrypoint))


def run_adapter(adapter: Adapter, folder: Path, cwd: Path, seconds: float) -> None:
    folder = folder.resolve()
    command = [*adapter.command, str(folder / REQUEST_FILE), str(folder)]
    # A file, since a child that holds a pipe open would outlast the timeout.
    with tempfile.TemporaryFile() as said:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                start_new_session=True,
            )
        except OSError as error:
            raise LoopError(f"cannot start the adapter {command[0]}: {error.strerror}") from None
        try:
            code = process.wait(min(seconds, _LONGEST_WAIT))
        except subprocess.TimeoutExpired:
            raise LoopError(
                f"the adapter timed out after {seconds:g} s and was stopped; the limit is the "
                "lower of budgets.time and timeouts.run (or --timeout)"
            ) from None
        finally:
            _end_with_children(process)
        if code:
            said.seek(max(0, said.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = said.read().decode(errors="replace").strip()
            how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
            raise AdapterCrashed(f"the adapter {how}" + (f":\n{tail}" if tail else ""))


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    detached = _descendants(process.pid) if process.poll() is None else []
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for pid in detached:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


def _descendants(pid: int) -> list[int]:
    """Finds the children that left the process group, where `ps` is installed."""
    try:
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], timeout=10)
    except (OSError, subprocess.SubprocessError):
        return []
    parents = {int(child): int(parent) for child, parent in map(bytes.split, listing.splitlines())}
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family[1:]
