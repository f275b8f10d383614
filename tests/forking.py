"""Runs a command in a process forked from one that has already imported the libraries.

Importing takes longer than most commands do. The command still has a process, a folder, an
environment and streams of its own.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT = 240
# These act when the interpreter starts, so a command that sets one needs a new interpreter.
STARTUP_VARIABLES = ("PYTHON", "LC_", "LANG")


class ForkServer:
    def __init__(self):
        self._process = None

    def run(self, module, arguments, cwd, environment):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        env = os.environ | environment
        if not hasattr(os, "fork") or any(x.startswith(STARTUP_VARIABLES) for x in environment):
            return subprocess.run(
                command, cwd=cwd, env=env, capture_output=True, encoding="utf-8", timeout=TIMEOUT
            )
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        with tempfile.TemporaryDirectory() as scratch:
            outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
            job = json.dumps([command[2:], cwd, env, outputs], default=str)
            self._process.stdin.write(job.encode() + b"\n")
            self._process.stdin.flush()
            code = int(self._process.stdout.readline())
            printed = [path.read_text(encoding="utf-8") for path in outputs]
        return subprocess.CompletedProcess(command, code, *printed)

    def close(self):
        if self._process:
            self._process.communicate()


def _preload():
    import loop

    for name in loop.__all__:
        getattr(loop, name)
    for name in ("typer", "rich.progress", "anthropic", "openai", "site_builder.building"):
        importlib.import_module(name)
    gc.freeze()


def _serve():
    """Returns only in a child, with its job."""
    while line := sys.stdin.buffer.readline():
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _become(arguments, cwd, env, outputs):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    sys.argv = arguments
    signal.alarm(TIMEOUT)
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _preload()
    _become(*_serve())
