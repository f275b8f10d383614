"""A program as the proposer: the request on its stdin, and the proposal in its stdout."""

import os
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from loop.errors import LoopError
from loop.events import Callbacks
from loop.optimize.proposers import NoProposal, Proposal
from loop.optimize.proposers.agent_flags import subcommands_in, with_safe_flags
from loop.optimize.proposers.answers import proposal_in
from loop.processes.supervision import supervised
from loop.redaction import redact

PREFIX = "command:"
MAX_PRINTED_BYTES = 8 * 2**20

_POLL_SECONDS = 0.05
_SHOWN_CHARS = 300


@dataclass(frozen=True)
class Command:
    words: list[str]

    @classmethod
    def parse(cls, spec: str) -> "Command":
        """It will run in another folder, so the files that it names are given their whole paths."""
        line = spec.removeprefix(PREFIX)
        try:
            words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
        except ValueError as error:
            raise LoopError(f"cannot read the proposer's command: {error}") from None
        if not words or "\0" in line:
            raise LoopError(f"{PREFIX} needs a program after it")
        words, no_files = with_safe_flags(words), subcommands_in(words)
        return cls([word if word in no_files else _anchored(word) for word in words])

    @property
    def spec(self) -> str:
        return PREFIX + shlex.join(self.words)

    @property
    def name(self) -> str:
        """For the log, which may be published: no folder of this machine, and no secret."""
        short = (Path(word).name if Path(word).is_absolute() else word for word in self.words)
        return redact(PREFIX + shlex.join(short))

    def answer(self, request: str, seconds: float, callbacks: Callbacks) -> Proposal | NoProposal:
        return proposal_in(self.output(request, seconds, callbacks))

    def output(self, request: str, seconds: float, callbacks: Callbacks) -> str:
        """A program that fails stops the run, and uses no attempt."""
        # Files, since a child that holds a pipe open would outlast the time limit.
        with (
            tempfile.TemporaryDirectory() as empty,
            tempfile.TemporaryFile() as asked,
            tempfile.TemporaryFile() as said,
            tempfile.TemporaryFile() as complaint,
        ):
            asked.write(request.encode())
            asked.seek(0)
            streams = {"stdin": asked, "stdout": said, "stderr": complaint}
            environment = os.environ | {"PWD": empty, "OLDPWD": empty}
            with supervised(
                self.words, "the proposer", cwd=empty, env=environment, **streams
            ) as process:
                code = _wait(process, [said, complaint], seconds, callbacks)
            if code:
                last_words = " ".join(redact(_text(complaint) or _text(said)).split())
                cause = f": {last_words[-_SHOWN_CHARS:]}" if last_words else ""
                raise LoopError(f"the proposer's command exited with code {code}{cause}")
            return redact(_text(said), public=request)


def _anchored(word: str) -> str:
    return str(Path(word).absolute()) if os.path.isfile(word) else word  # noqa: PTH113


def _wait(
    process: subprocess.Popen[bytes], outputs: list[IO[bytes]], seconds: float, callbacks: Callbacks
) -> int:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_SECONDS)
        callbacks.check()
        if any(os.fstat(file.fileno()).st_size > MAX_PRINTED_BYTES for file in outputs):
            raise LoopError(f"the proposer's command printed over {MAX_PRINTED_BYTES // 2**20} MiB")
    raise LoopError(
        f"the proposer's command timed out after {seconds:g} s; --proposer-timeout sets the limit"
    )


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_PRINTED_BYTES).decode(errors="replace")
