"""An adapter's identity, and the command that starts it."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from loop.errors import LoopError
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.evals.inputs.documents import read_document
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.specs import AdapterSpec
from loop.redaction import redact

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
class Adapter:
    spec: AdapterSpec
    digest: str
    command: list[str]

    @property
    def is_builtin(self) -> bool:
        return self.spec is BUILTIN_SPEC

    @property
    def secrets(self) -> list[str]:
        """Those in the entrypoint, as in `--api-key VALUE`."""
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
